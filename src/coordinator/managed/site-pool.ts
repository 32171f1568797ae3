import { formatHostPort } from "../../base/index.js";
import type { Generation, PoolAssignment, PoolMember } from "../../pool-api/index.js";
import { Etcd } from "../etcd/client.js";
import { keyRootOf, MANAGED_PREFIX } from "../etcd/keys.js";
import type { SitePool } from "../site.js";
import type { GenerationCertificate } from "./generation-certificate.js";

/** What the other features see of an assignment. It has no endpoints until this hub has its certificate. */
export function sitePoolOf(
  { pool, members, current, previousEnded }: PoolAssignment,
  nodeName: string,
  certificate: GenerationCertificate | undefined,
): SitePool {
  const voters = current?.voters.map((voter) => ({ node: voter.node, endpoint: endpointOf(voter, current) })) ?? [];
  const ownFirst = voters.toSorted((a, b) => Number(b.node === nodeName) - Number(a.node === nodeName));
  return {
    name: pool,
    generation: current?.id ?? "",
    members,
    voters,
    previousEnded,
    keyRoot: keyRootOf(MANAGED_PREFIX, pool),
    endpoints: certificate?.credentials ? ownFirst.map(({ endpoint }) => endpoint) : [],
    async connect(endpoint) {
      const pem = certificate?.credentials;
      if (!pem) throw new Error("this hub has no certificate for the pool's etcd");
      return Etcd.connect(endpoint, { pem });
    },
  };
}

function endpointOf({ address }: PoolMember, { port }: Generation): URL {
  return new URL(`https://${formatHostPort({ host: address, port })}`);
}
