import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { packageFile, replaceFile } from "../base/index.js";
import type { CertificateSpec } from "./certificate-spec.js";

const VERSION = 1;
/** The node name is truncated, so that the request's name fits in 253 characters. */
const MAX_NODE_NAME_LENGTH = 200;
/** Generating a key takes a second, or much longer on a small node that is starting its pods. */
const GENERATE_TIMEOUT_MS = 120_000;

/** A signing request and its key, as stored on disk so that a restarted hub waits for the same request. */
export interface PendingRequest {
  version: typeof VERSION;
  /** A hash of the spec and the requester. Approvers check both, so a change in either needs a new request. */
  purpose: string;
  name: string;
  request: string;
  key: string;
}

export function purposeOf(spec: CertificateSpec, requester: string): string {
  return digest(JSON.stringify([spec, requester]));
}

/** Returns undefined if the file is missing or damaged. A new request then replaces it. */
export async function readPending(path: string): Promise<PendingRequest | undefined> {
  try {
    const stored = JSON.parse(await readFile(path, "utf8"));
    const isIntact = stored.version === VERSION && stored.name === nameOf(stored.stem, stored.request, stored.key);
    return isIntact ? stored : undefined;
  } catch {
    return undefined;
  }
}

export async function createPending(path: string, spec: CertificateSpec, purpose: string): Promise<PendingRequest> {
  // This runs in a child process, because a worker thread would leave megabytes of the X.509 library in memory.
  const args = [fileURLToPath(packageFile("dist/make-signing-request.mjs")), JSON.stringify(spec)];
  const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: GENERATE_TIMEOUT_MS });
  const { request, key } = JSON.parse(stdout);
  const node = spec.commonName.replace("system:node:", "").slice(0, MAX_NODE_NAME_LENGTH);
  const stem = `edgehub-${node.replace(/[^\w.-]/g, "-")}-${spec.kind}`;
  const pending = { version: VERSION, purpose, stem, name: nameOf(stem, request, key), request, key } as const;
  await replaceFile(path, JSON.stringify(pending));
  return pending;
}

function nameOf(stem: string, request: string, key: string): string {
  return `${stem}-${digest(request + key)}`;
}

function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 12);
}
