/** Decides when a pool needs a new generation, who votes in it, and when it takes over. */
import type { PoolMember } from "../../pool-api/index.js";
import type { PoolSettings } from "./flags.js";
import { byName, isAdmitted } from "./membership.js";
import {
  type GenerationState,
  generationsOf,
  type Holder,
  leaversOf,
  newToken,
  type PoolState,
  type Voter,
} from "./state.js";
import { conditionOfVoter, isReady, type PoolView, quorumOf } from "./view.js";

/** A CA lasts this many certificate lifetimes. It is replaced, with its generation, while two are left. */
export const AUTHORITY_LIFETIMES = 10;
const AUTHORITY_RESERVE = 2;
/** One `kubectl label` changes its nodes one by one. */
const SETTLE_MS = 1_000;
/** The backoff after a generation lost a pod while starting. A node may reject every pod, and each costs its link. */
const RESTART_MS = { first: 2_000, max: 3_600_000 };

export interface Step {
  /** A generation to start. */
  start?: { voters: PoolMember[]; why: string };
  /** The holders of the current generation that keep it from being replaced, and why it must be. */
  blocked?: { holders: Holder[]; why: string };
  /** When the passing of time alone may change the decision. */
  wakeAt?: number;
}

/** Changes `state` in place. */
export function advance(state: PoolState, view: PoolView, settings: PoolSettings): Step {
  observeVoters(state, view);
  if (state.former.length === 0) state.previous = undefined;
  const { current } = state;
  if (current && state.admitted.length === 0 && current.holders.every(({ release }) => release))
    state.current = undefined;

  const why = state.current ? reasonToReplace(state.current, state, view, settings) : "the pool has no etcd";
  if (!why) {
    Object.assign(state, { next: undefined, failedStarts: 0 });
    const losses = current?.voters.map((voter) => lossTime(voter, settings)) ?? [];
    return { wakeAt: current && Math.min(replacementTime(current, settings), ...losses) };
  }
  const voters = chooseVoters(state, view);
  if (state.next && isOutdated(state.next, voters, state, view, settings)) state.next = undefined;
  if (state.next?.voters.some((voter) => conditionOfVoter(view, state.next as GenerationState, voter) === "ended")) {
    const wakeAt = state.next.startedAt + Math.min(RESTART_MS.first * 2 ** state.failedStarts, RESTART_MS.max);
    if (view.now < wakeAt) return { wakeAt };
    Object.assign(state, { next: undefined, failedStarts: state.failedStarts + 1 });
  }

  const silent = blockers(state, view).filter(({ node }) => !isReady(view, node));
  if (silent.length > 0) return { blocked: { holders: silent, why } };
  if (state.next) return switchIfReady(state, state.next, why, view, settings);
  if (voters.length === 0) return { blocked: { holders: leaversOf(state).filter(({ release }) => !release), why } };
  // A hub that is about to answer may make three voters of one.
  const awaitsHub =
    voters.length < 3 && state.admitted.some(({ node }) => isReady(view, node) && !view.node(node)?.acknowledgement);
  const wakeAt = state.changedAt + (awaitsHub ? settings["pool-wait-timeout"] : SETTLE_MS);
  return view.now < wakeAt ? { wakeAt } : { start: { voters, why } };
}

function replacementTime({ authority }: GenerationState, settings: PoolSettings): number {
  return authority.expiresAt - AUTHORITY_RESERVE * settings["pool-certificate-lifetime"];
}

/** What is wrong with a generation whether or not its pods run. */
function flawOf(
  generation: GenerationState,
  state: PoolState,
  view: PoolView,
  settings: PoolSettings,
): string | undefined {
  const gone = [...generation.voters, ...generation.holders].find(({ node }) => !isAdmitted(state, node));
  if (gone) return `${gone.node} is no longer a member`;
  const moved = generation.voters.find(
    (voter) => !state.admitted.some(({ node, address }) => node === voter.node && address === voter.address),
  );
  if (moved) return `the address of ${moved.node} changed`;
  if (generation.image !== settings["pool-etcd-image"]) return "the etcd image changed";
  return view.now >= replacementTime(generation, settings) ? "its CA is near its end" : undefined;
}

function reasonToReplace(
  current: GenerationState,
  state: PoolState,
  view: PoolView,
  settings: PoolSettings,
): string | undefined {
  const flaw = flawOf(current, state, view, settings);
  if (flaw) return flaw;
  const lost = current.voters.find(
    (voter) => conditionOfVoter(view, current, voter) === "ended" || view.now >= lossTime(voter, settings),
  );
  if (lost) return `the etcd on ${lost.node} is lost`;
  return chooseVoters(state, view).length > current.voters.length ? "the pool has grown to three nodes" : undefined;
}

/** An etcd that once ran and now keeps crashing has usually lost its data, and only a new generation mends that. */
function lossTime({ crashedAt = Infinity }: Voter, settings: PoolSettings): number {
  return crashedAt + settings["pool-wait-timeout"];
}

function observeVoters(state: PoolState, view: PoolView): void {
  for (const generation of generationsOf(state))
    for (const voter of generation.voters) {
      voter.podUid ??= view.pod(generation, voter)?.uid;
      const condition = conditionOfVoter(view, generation, voter);
      if (condition === "crashing") voter.crashedAt ??= view.now;
      if (condition === "ready") voter.crashedAt = undefined;
    }
}

function isOutdated(
  next: GenerationState,
  best: PoolMember[],
  state: PoolState,
  view: PoolView,
  settings: PoolSettings,
): boolean {
  if (flawOf(next, state, view, settings) || best.length > next.voters.length) return true;
  // A site that is cut off has no better voters, so it keeps these.
  const hasSilentVoter = next.voters.some(({ node }) => !isReady(view, node));
  return hasSilentVoter && best.length > 0 && blockers(state, view).every(({ node }) => isReady(view, node));
}

/** A voter needs a hub, which brings its pod back after an offline reboot. */
function chooseVoters(state: PoolState, view: PoolView): PoolMember[] {
  const votes = ({ node }: PoolMember): number => Number(state.current?.voters.some((each) => each.node === node) ?? 0);
  // A node that is being drained is about to go down.
  const cordoned = ({ node }: PoolMember): number => Number(view.node(node)?.isCordoned);
  const candidates = state.admitted
    .filter(({ node }) => isReady(view, node) && view.node(node)?.acknowledgement)
    .sort((a, b) => cordoned(a) - cordoned(b) || votes(b) - votes(a) || byName(a.node, b.node))
    .filter((member, index, all) => all.findIndex(({ address }) => address === member.address) === index);
  return candidates.slice(0, candidates.length >= 3 ? 3 : 1).sort((a, b) => byName(a.node, b.node));
}

/**
 * The holders that must answer before a switch, since site Leases stop from the switch until they do. Nobody must if
 * they have stopped anyway. The pod of a silent node may still run, whatever the cloud says of it.
 */
function blockers({ current }: PoolState, view: PoolView): Holder[] {
  if (!current || view.now >= current.authority.expiresAt) return [];
  const isDead = (voter: Voter): boolean =>
    current.holders.some(({ node, release }) => node === voter.node && release === "fenced") ||
    (isReady(view, voter.node) && conditionOfVoter(view, current, voter) === "ended");
  if (current.voters.filter((voter) => !isDead(voter)).length < quorumOf(current)) return [];
  return current.holders.filter(({ release }) => !release);
}

function switchIfReady(
  state: PoolState,
  next: GenerationState,
  why: string,
  view: PoolView,
  settings: PoolSettings,
): Step {
  if (next.voters.some((voter) => conditionOfVoter(view, next, voter) !== "ready")) return {};
  const isCertified = (node: string): boolean => view.node(node)?.acknowledgement?.certified.includes(next.id) ?? false;
  const holders = blockers(state, view).filter(({ node, token }) => token || !isCertified(node));
  if (holders.length > 0) return { blocked: { holders, why } };
  const wakeAt = next.startedAt + settings["pool-wait-timeout"];
  const isExpected = ({ node }: PoolMember): boolean =>
    isReady(view, node) && view.node(node)?.acknowledgement !== undefined && !isCertified(node);
  if (view.now < wakeAt && state.admitted.some(isExpected)) return { wakeAt };

  const { current } = state;
  const leaving = (current?.holders ?? [])
    .filter(({ release }) => !release)
    .map(({ node, address }) => ({ node, address, token: newToken() }));
  state.former = [...state.former.filter(({ node }) => !leaving.some((each) => each.node === node)), ...leaving];
  state.previous = current && { id: current.id, port: current.port };
  Object.assign(state, { current: next, next: undefined, failedStarts: 0 });
  return {};
}
