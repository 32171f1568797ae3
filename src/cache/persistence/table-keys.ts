/** The node and its callers share shelves. Callers' records are marked, so that they cannot push the node's out. */
import { type Asker, NODE_IDENTITY } from "../principal.js";

const GUEST = "guest-";

export function shelfKey({ identity }: Pick<Asker, "identity">, key: string): string {
  return identity === NODE_IDENTITY ? key : GUEST + key;
}

export function isGuestKey(key: string): boolean {
  return key.startsWith(GUEST);
}
