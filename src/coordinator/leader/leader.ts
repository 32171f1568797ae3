/** The leader's work during a term: it runs the publishers, writes its status, and compacts etcd. */
import { Notifier, type Problems, race, sleep } from "../../base/index.js";
import { singleKey } from "../etcd/client.js";
import { encodeJson } from "../etcd/keys.js";
import type { Term } from "../membership/election.js";
import type { LeaderStatus } from "../membership/roster.js";
import type { PooledViews } from "../replica/pooled-views.js";
import { Publisher, type PublisherOptions } from "./publisher.js";

/** etcd keeps one to two such periods of history, which outlasts any read. Followers resume from the log instead. */
const COMPACT_MS = 15_000;
/** A view is still replicated this long after no member wants it, so that it survives a member's restart. */
const LINGER_MS = 60_000;

/** How soon a failed check of the cluster's name is repeated, and the least time between two checks. */
const NAME_CHECK_MS = 5_000;
const SLOW_PROBLEM = "pool-slow-leader";

type LeaderOptions = PublisherOptions & { problems: Problems };

export function lead(term: Term, pooled: PooledViews, options: LeaderOptions, signal: AbortSignal): Promise<void> {
  // This is not awaited, because it may be waiting on a dead link and a leader must resign at once. It never rejects.
  void refreshClusterName(term, options, signal);
  return race(signal, [(inner) => replicateWanted(term, pooled, options, inner), (inner) => compact(term, inner)]);
}

/**
 * Asks the cloud for the cluster's name when a member knows it by another, which may be newer. It also asks when a
 * member of an older release joins: that one publishes no name, and accepts only heads that have the name it knows.
 */
async function refreshClusterName(
  { roster }: Term,
  { guard, names }: LeaderOptions,
  signal: AbortSignal,
): Promise<void> {
  let checked = new Set<string>();
  while (!signal.aborted) {
    const unknown = roster.members.flatMap(({ cluster, session }) =>
      cluster === "" || (cluster && names.isOwn(cluster)) ? [] : (cluster ?? session),
    );
    if (unknown.every((each) => checked.has(each))) {
      await roster.changed.next(signal);
      continue;
    }
    try {
      guard.markUnverified();
      await guard.verify();
      await names.learn(names.own);
      checked = new Set(unknown);
    } catch {
      // The next round asks again.
    }
    await sleep(NAME_CHECK_MS, signal);
  }
}

async function replicateWanted(
  term: Term,
  pooled: PooledViews,
  options: LeaderOptions,
  signal: AbortSignal,
): Promise<void> {
  const { roster, lease } = term;
  const notifier = new Notifier(roster.changed);
  const running = new Map<string, { publisher: Publisher; stop: AbortController; wantedAt: number }>();
  const failures: unknown[] = [];
  const stopAll = (): void => {
    for (const { stop } of running.values()) stop.abort();
  };
  signal.addEventListener("abort", stopAll);
  try {
    while (!signal.aborted) {
      if (failures.length > 0) throw failures[0];
      const { members } = roster;
      const wanted = new Set(members.flatMap(({ wants }) => wants));
      for (const [name, spec] of pooled.specs) {
        const job = running.get(name);
        if (job && wanted.has(name)) job.wantedAt = performance.now();
        else if (job && performance.now() - job.wantedAt > LINGER_MS) job.stop.abort();
        if (job || !wanted.has(name)) continue;
        const publisher = new Publisher(term, name, spec, options, () => notifier.notify());
        const stop = new AbortController();
        running.set(name, { publisher, stop, wantedAt: performance.now() });
        // This is not awaited, because it may be waiting on a dead link and a leader must resign at once. Its writes
        // fail once the term is over.
        void publisher
          .run(stop.signal)
          .catch((error) => failures.push(error))
          .finally(() => {
            running.delete(name);
            notifier.notify();
          });
      }
      const stateOf = (name: string) => running.get(name)?.publisher.state;
      if ([...running.keys()].some((name) => stateOf(name)?.kind === "late")) {
        options.problems.report({
          code: SLOW_PROBLEM,
          message: "this leader's writes reach etcd too slowly, so its followers do not treat the replicas as current",
          hint: "check the network between this node and the pool's etcd, and etcd's disk",
        });
      } else options.problems.clear(SLOW_PROBLEM);
      const leaderStatus: LeaderStatus = {
        term: lease,
        sessions: members.map(({ session }) => session),
        current: [...running.keys()]
          .map(stateOf)
          .flatMap((state) => (state?.kind === "current" ? state.generation : [])),
        refused: [...wanted].filter((name) => !pooled.specs.has(name) || stateOf(name)?.kind === "refused"),
      };
      const value = encodeJson(roster.keys.leaderStatus, leaderStatus);
      if (!roster.entry(roster.keys.leaderStatus)?.value?.equals(value)) {
        const revision = await term.write([{ put: roster.keys.leaderStatus, value, lease }]);
        while (roster.revision < revision && !signal.aborted) await roster.changed.next(signal);
      }
      await notifier.next(signal, LINGER_MS);
    }
  } finally {
    options.problems.clear(SLOW_PROBLEM);
    stopAll();
    notifier.close();
  }
}

async function compact({ etcd, roster }: Term, signal: AbortSignal): Promise<void> {
  let compacted = 0;
  while (!signal.aborted) {
    const { revision } = await etcd.read(singleKey(roster.keys.leader));
    await sleep(COMPACT_MS, signal);
    if (!signal.aborted && revision > compacted) await etcd.compact(revision);
    compacted = revision;
  }
}
