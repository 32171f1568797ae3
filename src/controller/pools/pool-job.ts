import { messageOf } from "../../base/index.js";
import { hasStatus } from "../../cache/index.js";
import type { PoolMember } from "../../pool-api/index.js";
import type { Job, Report, Writer } from "../job.js";
import { type Finding, findingsOf } from "./findings.js";
import { PORT_SETS, PORTS_PER_GENERATION, type PoolSettings } from "./flags.js";
import { AUTHORITY_LIFETIMES, advance, type Step } from "./generations.js";
import type { PoolIndexes } from "./indexes.js";
import { firstState, updateMembership } from "./membership.js";
import { newAuthority } from "./pki.js";
import { ProblemDelay } from "./problem-delay.js";
import { type GenerationState, newGenerationId, nodesOf, type PoolState, voterName } from "./state.js";
import type { PoolStore } from "./store.js";
import { isReady, type PoolView } from "./view.js";
import { Voters } from "./voters.js";

/** A timer cannot hold much more. */
const MAX_REQUEUE_MS = 20 * 24 * 3_600_000;

/** Takes each pool a step further. It stores a decision before it acts on it, so it may be stopped at any point. */
export function poolJob(store: PoolStore, settings: PoolSettings): Job {
  const { indexes } = store;
  const { nodes, secrets, pods, csrs } = indexes;
  const voters = new Voters(store, settings["pool-certificate-lifetime"]);
  const delay = new ProblemDelay(settings["pool-wait-timeout"]);
  /** Why the API server last refused a pool's pod or Secret. */
  const refusals = new Map<string, string>();

  async function reconcile(pool: string, writer: Writer): Promise<number | undefined> {
    let stored = await store.load(pool, writer);
    if (stored) await voters.confirmMissingPods(stored.state, writer);
    const view = viewOf(indexes, pool);
    const before = stored?.state ?? firstState(pool, view);
    const state = structuredClone(before);
    updateMembership(state, view);
    const step = advance(state, view, settings);
    if (step.start) await start(state, step.start.voters, indexes, settings);

    // While the whole site is away, its nodes' silence says nothing about its etcd, and nobody there could read of it.
    const isAway = state.admitted.length > 0 && !state.admitted.some(({ node }) => isReady(view, node));
    const findings = isAway ? [] : findingsOf(state, step, refusals.get(pool), view, settings);
    const { problems, wakeAt } = delay.select(pool, findings, state.problems, view.now);
    if (!isAway) state.problems = problems;

    const isOver = nodesOf(state).length === 0;
    if (!isOver && (!stored || JSON.stringify(state) !== JSON.stringify(before)))
      stored = await store.save(state, stored, writer);
    for (const [node, report] of reportsOf(before, state, step, findings))
      await writer.report(
        { namespace: "", name: node, uid: indexes.node(node)?.uid ?? "", apiVersion: "v1", kind: "Node" },
        report,
      );
    await voters.removeUnused(pool, state, writer);
    if (isOver || !stored) {
      const secret = indexes.stateSecret(pool);
      if (secret) await store.delete("secrets", secret, writer);
      delay.forget(pool);
      refusals.delete(pool);
      return undefined;
    }
    const renewAt = await voters.provide(stored, writer).catch((error) => {
      if (hasStatus(error, 400) || hasStatus(error, 403) || hasStatus(error, 422)) refusals.set(pool, messageOf(error));
      throw error;
    });
    if (refusals.delete(pool)) return 0;
    const dueAt = Math.min(step.wakeAt ?? Infinity, wakeAt, renewAt);
    return dueAt === Infinity ? undefined : Math.min(Math.max(dueAt - Date.now(), 1), MAX_REQUEUE_MS);
  }

  return {
    name: "pools",
    indexes: [nodes, secrets, pods, csrs],
    follow(enqueueKey) {
      const enqueue = (...objects: ({ summary: { pool?: string | undefined } } | undefined)[]): void => {
        for (const each of objects) if (each?.summary.pool) enqueueKey(each.summary.pool);
      };
      for (const index of [nodes, secrets, pods]) for (const object of index.values()) enqueue(object);
      return [
        nodes.changed.add((_key, now, before) =>
          enqueue(now, before, ...indexes.statesWith((now ?? before)?.name ?? "")),
        ),
        secrets.changed.add((_key, now, before) => enqueue(now, before)),
        pods.changed.add((_key, now, before) => enqueue(now, before)),
        csrs.changed.add((_key, now) => enqueue(now?.summary && indexes.node(now.summary.node))),
      ];
    },
    reconcile,
  };
}

function viewOf(indexes: PoolIndexes, pool: string): PoolView {
  return {
    now: Date.now(),
    labelled: indexes.labelled(pool).map(({ summary }) => summary),
    node: (name) => indexes.node(name)?.summary,
    pod(generation, voter) {
      const pod = indexes.pods.get(indexes.keyOf(voterName(generation, voter)));
      return pod && { uid: pod.uid, condition: pod.summary.condition };
    },
    isRequesting: (node, generation) => indexes.csrsOf(node).some(({ summary }) => summary?.generation === generation),
  };
}

async function start(
  state: PoolState,
  voters: PoolMember[],
  indexes: PoolIndexes,
  settings: PoolSettings,
): Promise<void> {
  const id = newGenerationId(state.pool);
  const next: GenerationState = {
    id,
    port: choosePort(state, voters, indexes, settings["pool-etcd-port"]),
    image: settings["pool-etcd-image"],
    startedAt: Date.now(),
    authority: await newAuthority(id, AUTHORITY_LIFETIMES * settings["pool-certificate-lifetime"]),
    voters: voters.map((voter) => ({ ...voter })),
    holders: [],
  };
  Object.assign(state, { next, lastPort: next.port });
}

/** The sets of ports are taken in turn, so a new generation also gets away from a port that is taken. */
function choosePort(state: PoolState, voters: PoolMember[], indexes: PoolIndexes, first: number): number {
  const all = Array.from({ length: PORT_SETS }, (_, set) => first + set * PORTS_PER_GENERATION);
  const inTurn = [...all.filter((port) => port > state.lastPort), ...all];
  const ofPods = voters.flatMap(({ node }) => indexes.podsOn(node)).map(({ summary }) => summary.port);
  const isClearOf = (taken: (number | undefined)[]) => (port: number) =>
    taken.every((other) => other === undefined || Math.abs(other - port) >= PORTS_PER_GENERATION);
  const usable = inTurn.filter(isClearOf([state.current?.port, state.previous?.port]));
  return usable.find(isClearOf(ofPods)) ?? usable[0] ?? first;
}

/** Each Event, with the name of its Node. */
function reportsOf(before: PoolState, state: PoolState, step: Step, findings: Finding[]): [string, Report][] {
  const reports: [string, Report][] = [];
  const [anyNode = ""] = [...nodesOf(state), ...nodesOf(before)];
  const add = (reason: string, text: string, type: Report["type"] = "Normal", node = anyNode): void =>
    void reports.push([node, { type, reason, message: `Pool ${state.pool}: ${text}` }]);
  const { current, next } = state;
  if (step.start && next) {
    const names = next.voters.map(({ node }) => node).join(", ");
    add("PoolGenerationStarted", `generation ${next.id} starts on ${names}, as ${step.start.why}`);
  }
  if (current && current.id !== before.current?.id)
    add("PoolGenerationCurrent", `the hubs now use generation ${current.id}`);
  const ended = (!state.previous && before.previous) || (!current && before.current);
  if (ended) add("PoolGenerationEnded", `no hub uses generation ${ended.id} any more`);
  for (const { message, hint } of state.problems) {
    const finding = findings.find((each) => each.message === message);
    const isNew = !before.problems.some((each) => each.message === message && each.hint === hint);
    if (isNew) add("PoolProblem", `${message}; ${hint}`, "Warning", finding?.node);
  }
  return reports;
}
