import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { packageFile, replaceFile } from "../base/index.js";
import type { CertificateSpec } from "./certificate-spec.js";

const VERSION = 1;
/** Leaves room for the rest in an object's name of 253 characters. */
const MAX_NODE_NAME = 200;
/** It takes a second, or many on a small node that is starting its pods. */
const MAKING_LIMIT_MS = 120_000;

/** A signing request and its key, kept on disk so that a restart waits for the same one. */
export interface PendingRequest {
  version: typeof VERSION;
  /** Changes with the wish and with who asks, since approvers look at both. */
  purpose: string;
  name: string;
  request: string;
  key: string;
}

export function purposeOf(spec: CertificateSpec, requester: string): string {
  return digest(JSON.stringify([spec, requester]));
}

/** Nothing if the file is missing or damaged: a new request then takes its place. */
export async function readPending(path: string): Promise<PendingRequest | undefined> {
  try {
    const stored = JSON.parse(await readFile(path, "utf8"));
    const isWhole = stored.version === VERSION && stored.name === nameOf(stored.stem, stored.request, stored.key);
    return isWhole ? stored : undefined;
  } catch {
    return undefined;
  }
}

export async function makePending(path: string, spec: CertificateSpec, purpose: string): Promise<PendingRequest> {
  // In a process of its own, as a thread would leave megabytes of the X.509 library's memory behind.
  const args = [fileURLToPath(packageFile("dist/make-signing-request.mjs")), JSON.stringify(spec)];
  const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: MAKING_LIMIT_MS });
  const { request, key } = JSON.parse(stdout);
  const node = spec.commonName.replace("system:node:", "").slice(0, MAX_NODE_NAME);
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
