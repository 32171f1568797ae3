/** Says why a named Lease is not served at the site now, and what the operator can do. */
import type { Problem } from "../../base/index.js";
import type { SitePool } from "../../coordinator/index.js";
import { FENCE_TAINT } from "../../pool-api/index.js";
import { missingPromises, type Situation } from "./claims.js";
import { covers } from "./leases.js";
import type { Roll } from "./members.js";
import type { State } from "./state.js";

export interface Findings {
  /** Named, on a node that is in no pool and is not a site by itself. */
  homeless: readonly string[];
  /** Named, and not served yet. */
  opening: string[];
  /** No longer named, and not sent to the cloud yet. */
  closing: string[];
  /** Served by peers, whose setting differs from this hub's. */
  foreign: { patterns: string[]; nodes: string[] };
  /** The members that are waited for and do not run, and those that run and cannot promise. */
  absent: string[];
  unable: string[];
  /** Running members whose promise has not come yet. */
  unanswered: string[];
  /** What the pool itself lacks. */
  poolWait: string | undefined;
  storeFault: string | undefined;
  diskFault: string | undefined;
}

const WAITING = "site-leases-waiting";
/** A message names this many, so that it stays readable. */
const MAX_NAMED = 5;

export function findingsOf(
  { claims, ending, promises }: State,
  { patterns, home, peers, unable }: Situation,
  { running, isCurrent }: Roll,
  pool: SitePool | undefined,
  faults: { store: string | undefined; disk: string | undefined },
  serves: (pattern: string) => boolean,
): Findings {
  const hasSite = pool !== undefined || home !== undefined;
  const isUnnamed = ({ pattern }: { pattern: string }): boolean => !patterns.some((named) => covers(named, pattern));
  const foreign = promises.filter((promise) => isUnnamed(promise) && !promise.partedAt);
  const parted = promises.filter((promise) => isUnnamed(promise) && promise.partedAt);
  const owing = claims.filter(({ openedAt }) => !openedAt).flatMap((claim) => missingPromises(claim, peers));
  const awaited = isCurrent ? [...new Set([...owing, ...foreign.map(({ node }) => node)])].sort() : [];
  return {
    homeless: hasSite ? [] : patterns,
    opening: hasSite ? patterns.filter((pattern) => !serves(pattern)) : [],
    closing: [...ending.filter(isUnnamed), ...parted].map(({ pattern }) => pattern),
    foreign: { patterns: foreign.map(({ pattern }) => pattern), nodes: foreign.map(({ node }) => node) },
    absent: awaited.filter((node) => !running.has(node)),
    unable: [...unable],
    unanswered: awaited.filter((node) => running.has(node) && owing.includes(node)),
    poolWait: pool && poolWaitOf(pool, isCurrent),
    storeFault: pool?.endpoints.length ? faults.store : undefined,
    diskFault: faults.disk ?? (pool ? undefined : faults.store),
  };
}

function poolWaitOf({ generation, previousEnded }: SitePool, isCurrent: boolean): string | undefined {
  if (!generation) return "the pool has an etcd";
  if (!previousEnded) return "every member has left the pool's earlier etcd, or is fenced";
  return isCurrent ? undefined : "this hub has joined the pool's etcd";
}

export function obstacleIn(findings: Findings): Problem | undefined {
  const { homeless, opening, closing, foreign, absent, unable, poolWait, storeFault, diskFault } = findings;
  const moving = [...opening, ...closing, ...foreign.patterns];
  const refused = (patterns: readonly string[]): string => `the site Leases ${named(patterns)} get 503`;
  if (diskFault)
    return {
      code: "site-leases-unwritable",
      message: `site Leases cannot move, and on a single node cannot change their holder: ${diskFault}`,
      hint: "free the disk of --root-dir or fix its permissions; the hub retries by itself",
    };
  if (homeless.length > 0)
    return {
      code: "site-leases-no-site",
      message: `${refused(homeless)}, because this node is in no pool and is not declared a site by itself`,
      hint: "put it in a pool; or, if no other node shares its site, give --single-node-site or annotate the Node with edgehub.io/single-node-site=true",
    };
  if (storeFault)
    return {
      code: "site-leases-unavailable",
      message: `site Leases get 503, because no voter of the pool's etcd answers with a quorum: ${storeFault}`,
      hint: "start a majority of the pool's voters, and check the network between them and this node",
    };
  if (opening.length > 0 && unable.length > 0)
    return {
      code: WAITING,
      message: `${refused(opening)}, because the hub of ${named(unable)} may still send them to the cloud`,
      hint: "upgrade that hub to a release with site Leases; if it has one, see edgehub status on its node",
    };
  if (moving.length > 0 && absent.length > 0)
    return {
      code: WAITING,
      message: `${refused(moving)} until ${named(absent)} has stopped using their old home`,
      hint: `start that node's hub and let it reach the pool's etcd; if the node is switched off or has left the site, run: kubectl taint node ${absent[0]} ${FENCE_TAINT}:NoSchedule`,
    };
  if (opening.length > 0 && poolWait)
    return {
      code: WAITING,
      message: `${refused(opening)} until ${poolWait}`,
      hint: "see the pool's own problems in edgehub status",
      waiting: true,
    };
  if (opening.length > 0 && findings.unanswered.length > 0)
    return {
      code: WAITING,
      message: `${refused(opening)} until the hub of ${named(findings.unanswered)} keeps them from the cloud`,
      hint: "if this lasts, see edgehub status on that node",
      waiting: true,
    };
  if (opening.length + closing.length > 0)
    return {
      code: WAITING,
      message: `${refused([...opening, ...closing])} until any holder in their old home has run out`,
      hint: "wait one lease duration",
      waiting: true,
    };
  if (foreign.patterns.length === 0) return undefined;
  return {
    code: "site-leases-differ",
    message: `${refused(foreign.patterns)} here, because ${named(foreign.nodes)} keeps them at the site and this hub is not set to`,
    hint: "give every hub of the pool the same --site-leases, or use site_leases in yurt-hub-cfg; after a change, wait until each hub has it",
  };
}

function named(names: readonly string[]): string {
  const unique = [...new Set(names)].sort();
  const more = unique.length - MAX_NAMED;
  return unique.slice(0, MAX_NAMED).join(", ") + (more > 0 ? ` and ${more} more` : "");
}
