import type { Inventory } from "./inventory.js";
import type { Membership } from "./membership.js";

export interface MemberOverview extends Inventory {
  name: string;
  /** `unknown` for a member that has stopped, or that this hub cannot hear without etcd. */
  link: string;
  since?: string;
}

/** The answer to `GET /v1/pool`. `inventories` is by node, this hub's own included. */
export function overviewOf(
  pool: Membership,
  self: { name: string; link: string; since: string },
  inventories: Map<string, Inventory>,
): { name: string; role: string; leader: string | null; members: MemberOverview[] } {
  const links = new Map(pool.roster.members.map(({ node, link, since }) => [node, pool.session && { link, since }]));
  links.set(self.name, { link: self.link, since: self.since });
  const members = [...new Set([...links.keys(), ...inventories.keys()])].sort().map((name) => ({
    name,
    ...(links.get(name) ?? { link: "unknown" }),
    ...(inventories.get(name) ?? { node: null, pods: null }),
  }));
  return { name: pool.name, role: pool.role, leader: pool.leader?.node ?? null, members };
}
