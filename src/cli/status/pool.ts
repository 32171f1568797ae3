/** The status's topics about the pool and the site. */
import { age, count } from "../../base/index.js";
import type { Voter } from "../../coordinator/index.js";
import { roleText, survivalText, votersText } from "../pool-text.js";

type Lines = (string | false | undefined)[];

export interface PoolSections {
  pool?: {
    name: string;
    role: string;
    leader?: string;
    members?: number;
    nodes?: string[];
    voters?: Voter[];
    survivesOneLoss?: string;
    reason?: string;
  };
  relay?: { peers?: string[] };
  siteLeases?: { home?: string; patterns?: string[]; serving?: string[]; withheld?: string[]; waitingFor?: string[] };
  deadPeers?: { peers?: { node: string; state: string; since: string }[]; keptServices?: string[] };
}

const PEER_STATES: Record<string, (since: string) => string> = {
  dead: (since) => `has been dead for ${since}, and its endpoints are left out`,
  returning: () => "answers again, and its endpoints return once its pods are known",
  unprobed: () => "answers no probe, but its hub is in the pool",
};

export function poolLines({ pool, relay }: PoolSections): Lines {
  if (!pool) return ["none"];
  const { name, members, nodes, voters = [] } = pool;
  const peers = relay?.peers ?? [];
  const present = nodes && nodes.length > (members ?? 0) ? `${members} of ${count(nodes.length, "member")}` : undefined;
  return [
    `${name || "(no name)"}: ${roleText(pool, "this node leads")}${members ? `, ${present ?? count(members, "member")}` : ""}`,
    voters.length > 0 && votersText(voters),
    survivalText(pool),
    peers.length > 0 && `carries the traffic of ${peers.join(", ")}`,
  ];
}

export function siteLeaseLines({ siteLeases }: PoolSections): Lines {
  const { home, patterns = [], serving = [], withheld = patterns, waitingFor = [] } = siteLeases ?? {};
  const waiting = withheld.filter((pattern) => !serving.includes(pattern));
  const inCloud = patterns.filter((pattern) => !withheld.includes(pattern));
  return [
    serving.length > 0 && `${serving.join(", ")}: ${home === "node" ? "on this node" : "in the pool"}`,
    waiting.length > 0 &&
      `${waiting.join(", ")}: not served now${waitingFor.length > 0 ? `, waiting for ${waitingFor.join(", ")}` : ""}`,
    inCloud.length > 0 && `${inCloud.join(", ")}: in the cloud`,
  ];
}

export function deadPeerLines({ deadPeers }: PoolSections, now: number): Lines {
  const { peers = [], keptServices = [] } = deadPeers ?? {};
  return [
    ...peers.flatMap(({ node, state, since }) =>
      state === "alive" ? [] : `${node} ${PEER_STATES[state]?.(age(since, now)) ?? `is ${state}`}`,
    ),
    keptServices.length > 0 && `kept in ${keptServices.join(", ")}, where no other endpoint is left`,
  ];
}
