import { hash } from "node:crypto";

/** Users' text goes into keys only through this, so that no name can reach another's records. */
export function hashKey(...parts: unknown[]): string {
  return hash("sha256", JSON.stringify(parts)).slice(0, 32);
}

/** The node and its callers share shelves. Callers' records are marked, so that they cannot push the node's out. */

export const CALLER_PREFIX = "guest-";

export function isCallerKey(key: string): boolean {
  return key.startsWith(CALLER_PREFIX);
}
