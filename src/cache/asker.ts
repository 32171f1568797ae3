import type { Speaker } from "../cloud/contract.js";

export const NODE_IDENTITY = "node";

/** Who a request is from. */
export interface Asker {
  /** Keys the cache: what one identity read, no other is served. */
  identity: string;
  speaker: Speaker;
  /** The caller's own `authorization` and impersonation headers. */
  credentials: Record<string, string | string[]>;
  /** The program, from its User-Agent. It labels metrics and selects filters, and grants nothing. */
  client: string;
}

/** The node, for a client of the plain port or for a part of the hub. */
export function nodeAsker(client: string): Asker {
  return { identity: NODE_IDENTITY, speaker: "node", credentials: {}, client };
}

/** What kubelet reads is what a reboot depends on. */
export function isKubelet({ identity, client }: Asker): boolean {
  return identity === NODE_IDENTITY && client === "kubelet";
}
