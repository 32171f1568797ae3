import type { PeerCertificate } from "node:tls";

const NODE_PREFIX = "system:node:";

/** The node that a verified certificate names, by the API server's own rule. */
export function nodeNamedBy({ subject }: Partial<PeerCertificate>): string | undefined {
  const [name, groups] = [subject?.CN, [subject?.O].flat()];
  const isNode = typeof name === "string" && name.startsWith(NODE_PREFIX) && groups.includes("system:nodes");
  return isNode ? name.slice(NODE_PREFIX.length) : undefined;
}
