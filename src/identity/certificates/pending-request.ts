import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { Worker } from "node:worker_threads";
import { packageFile } from "../../base/package-file.js";
import { writeDurably } from "./durable-file.js";
import type { Wish } from "./wish.js";

const VERSION = 1;
/** Leaves room for the rest in an object's name of 253 characters. */
const LONGEST_NODE_NAME = 200;

/** A signing request and its key, kept on disk so that a restart waits for the same one. */
export interface PendingRequest {
  version: typeof VERSION;
  /** Changes with the wish and with who asks, since approvers look at both. */
  purpose: string;
  name: string;
  request: string;
  key: string;
}

export function purposeOf(wish: Wish, requester: string): string {
  return digest(JSON.stringify([wish, requester]));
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

export async function makePending(path: string, wish: Wish, purpose: string): Promise<PendingRequest> {
  // In a worker, so that the X.509 library neither stalls requests while it loads nor stays in memory.
  const worker = new Worker(packageFile("dist/signing-request-worker.mjs"), { workerData: wish });
  const [{ request, key }] = await once(worker, "message");
  const node = wish.commonName.replace("system:node:", "").slice(0, LONGEST_NODE_NAME);
  const stem = `edgehub-${node.replace(/[^\w.-]/g, "-")}-${wish.kind}`;
  const pending = { version: VERSION, purpose, stem, name: nameOf(stem, request, key), request, key } as const;
  await writeDurably(path, JSON.stringify(pending));
  return pending;
}

function nameOf(stem: string, request: string, key: string): string {
  return `${stem}-${digest(request + key)}`;
}

function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 12);
}
