import { CALLER_PREFIX } from "../../storage/index.js";
import { NODE_IDENTITY, type Principal } from "../principal.js";
/** Marks a key as a caller's, unless the principal is the node. */
export function tableKey({ identity }: Pick<Principal, "identity">, key: string): string {
  return identity === NODE_IDENTITY ? key : CALLER_PREFIX + key;
}
