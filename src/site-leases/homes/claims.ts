/**
 * Decides which patterns this hub serves and withholds. A hub serves a pattern once every member has promised to keep
 * it from all other homes, and keeps a promise until the claim's owner says that it has ended. Both are on the hubs'
 * disks, so the rule holds whatever etcd loses. docs/internals/site-leases.md has the argument.
 */
import { randomBytes } from "node:crypto";
import { covers } from "./leases.js";
import { atLeastSince, type Moment } from "./moment.js";
import type { Notice } from "./notice.js";
import type { Claim, State } from "./state.js";

/** These fill most of a pool's record. A claim beyond them gets no promise, so it does not open. */
const MAX_PROMISES = 6_000;
const MAX_WITHDRAWN = 512;

/** What this hub knows at one moment. */
export interface Situation {
  at: Moment;
  node: string;
  patterns: readonly string[];
  /** Names the store that the patterns should be in. Undefined if there is none. */
  home: string | undefined;
  /** The pool's name and its notices' `home`. Both are empty for a node that is a member of none. */
  pool: { name: string; home: string };
  previousEnded: boolean;
  /** The other members. */
  peers: ReadonlySet<string>;
  /** Running members that cannot keep a promise, or that have not given one in time. */
  unable: ReadonlySet<string>;
  /** Undefined while the pool's etcd cannot be read. */
  notices: ReadonlyMap<string, Notice> | undefined;
  /** No request for the pattern is on its way to the cloud. */
  isDrained(pattern: string): boolean;
  longestMs(pattern: string): number;
}

/** Changes `state` to suit the situation. */
export function reconcile(state: State, situation: Situation): void {
  const { at, patterns, home, longestMs } = situation;
  endClaims(state, at, (claim) => isVoid(claim, situation));
  if (home) for (const pattern of patterns) claimOnce(state, pattern, home);
  // A claim stays under a wider setting, so that its Lease is served while the wider claim opens.
  endClaims(state, at, (claim) => !patterns.some((pattern) => covers(pattern, claim.pattern)));
  state.ending = state.ending.filter(({ endedAt, pattern }) => atLeastSince(endedAt, at) < longestMs(pattern));
  for (const claim of state.claims) collectPromises(claim, situation);
  releasePromises(state, situation);
  makePromises(state, situation);
}

export function missingPromises(claim: Claim, peers: ReadonlySet<string>): string[] {
  return [...peers].filter((node) => !claim.promisedBy.includes(node));
}

function isVoid({ id, narrows, home, openedAt, promisedBy }: Claim, situation: Situation): boolean {
  if (home !== situation.home) return true;
  if ([...situation.unable].some((node) => openedAt || promisedBy.includes(node))) return true;
  const notices = [...(situation.notices?.values() ?? [])];
  return notices.some(({ withdrawn }) => withdrawn.includes(id) || (narrows && withdrawn.includes(narrows)));
}

function endClaims(state: State, endedAt: Moment, hasEnded: (claim: Claim) => boolean): void {
  const ended = state.claims.filter(hasEnded);
  state.claims = state.claims.filter((claim) => !ended.includes(claim));
  state.ending.push(...ended.map(({ id, pattern }) => ({ id, pattern, endedAt })));
}

function claimOnce(state: State, pattern: string, home: string): void {
  if (state.claims.some((claim) => claim.pattern === pattern)) return;
  const wider = state.claims.find((claim) => claim.openedAt && covers(claim.pattern, pattern));
  // A peer learns that the wider claim has ended only from a notice that has this claim too.
  const inherited = wider && { promisedBy: [...wider.promisedBy], openedAt: wider.openedAt, narrows: wider.id };
  state.claims.push({ id: randomBytes(12).toString("base64url"), pattern, home, promisedBy: [], ...inherited });
}

function collectPromises(claim: Claim, situation: Situation): void {
  const { at, peers, unable, notices, pool } = situation;
  claim.promisedBy = claim.promisedBy.filter((node) => peers.has(node));
  const missing = missingPromises(claim, peers);
  // A member that turns up during the wait starts it again. A later one does not interrupt the leader.
  const isWaiting = claim.openedAt && atLeastSince(claim.openedAt, at) < situation.longestMs(claim.pattern);
  if (missing.length > 0 && isWaiting) claim.openedAt = undefined;
  for (const node of missing)
    if (!unable.has(node) && notices?.get(node)?.promises.some(({ id }) => id === claim.id))
      claim.promisedBy.push(node);
  const knowsMembers = pool.name === "" || notices !== undefined;
  const isPromised = knowsMembers && missingPromises(claim, peers).length === 0;
  if (isPromised && situation.previousEnded && situation.isDrained(claim.pattern)) claim.openedAt ??= at;
}

function releasePromises(state: State, { at, peers, pool, notices, longestMs }: Situation): void {
  state.promises = state.promises.filter((promise) => {
    if (notices?.get(promise.node)?.ended.includes(promise.id)) return false;
    promise.partedAt = peers.has(promise.node) ? undefined : (promise.partedAt ?? at);
    if (!promise.partedAt || atLeastSince(promise.partedAt, at) < longestMs(promise.pattern)) return true;
    // If that node comes back, it must not rely on this promise. If this node has left, it comes back as a new member.
    if (promise.pool === pool.name) state.withdrawn = [...state.withdrawn, promise.id].slice(-MAX_WITHDRAWN);
    return false;
  });
}

function makePromises(state: State, { peers, pool, notices }: Situation): void {
  const known = new Set([...state.promises.map(({ id }) => id), ...state.withdrawn]);
  for (const [node, { home, claims }] of notices ?? []) {
    if (home !== pool.home || !peers.has(node)) continue;
    for (const { id, pattern } of claims)
      if (!known.has(id) && state.promises.length < MAX_PROMISES)
        state.promises.push({ id, pattern, node, pool: pool.name });
  }
}

/** What to tell the peers. It states only what is on disk. With `mayEnd`, no forgotten claim has a leader left. */
export function noticeOf(saved: State, state: State, situation: Situation, mayEnd: boolean): Notice {
  const idsOf = (...lists: { id: string }[][]): Set<string> => new Set(lists.flat().map(({ id }) => id));
  const [live, kept] = [idsOf(saved.claims, saved.ending, state.claims, state.ending), idsOf(state.promises)];
  const promisedToUs = [...(situation.notices?.values() ?? [])]
    .flatMap(({ promises }) => promises)
    .filter(({ node }) => node === situation.node);
  return {
    home: situation.pool.home,
    claims: saved.claims.filter(({ home }) => home === situation.home).map(({ id, pattern }) => ({ id, pattern })),
    promises: saved.promises
      .filter(({ id, pattern }) => kept.has(id) && situation.isDrained(pattern))
      .map(({ id, node }) => ({ id, node })),
    ended: mayEnd ? [...idsOf(promisedToUs)].filter((id) => !live.has(id)) : [],
    withdrawn: state.withdrawn,
  };
}
