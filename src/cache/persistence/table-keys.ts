/** The node and its callers share shelves. Callers' records are marked, so that they cannot push the node's out. */
import { NODE_IDENTITY, type Principal } from "../principal.js";

const CALLER_PREFIX = "guest-";

export function tableKey({ identity }: Pick<Principal, "identity">, key: string): string {
  return identity === NODE_IDENTITY ? key : CALLER_PREFIX + key;
}

export function isCallerKey(key: string): boolean {
  return key.startsWith(CALLER_PREFIX);
}
