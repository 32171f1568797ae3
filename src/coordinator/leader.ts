/** What a leader does for as long as it leads. */
import { pause } from "../base/time.js";
import { Bell } from "./bell.js";
import type { Term } from "./election.js";
import { only } from "./etcd.js";
import { sealJson } from "./layout.js";
import type { Pooled } from "./pooled.js";
import { Publisher, type PublisherNeeds } from "./publisher.js";
import type { Vouch } from "./roster.js";
import { together } from "./together.js";

/** History is kept for one to two such periods, which outlasts any read. Followers resume from the log, not from it. */
const COMPACT_MS = 15_000;
/** A view stays mirrored across the restart of the one member that wants it. */
const LINGER_MS = 60_000;

export function lead(term: Term, pooled: Pooled, needs: PublisherNeeds, signal: AbortSignal): Promise<void> {
  return together(signal, [(life) => mirrorWanted(term, pooled, needs, life), (life) => compact(term, life)]);
}

async function mirrorWanted(term: Term, pooled: Pooled, needs: PublisherNeeds, signal: AbortSignal): Promise<void> {
  const { roster, lease } = term;
  const bell = new Bell(roster.changed);
  const running = new Map<string, { publisher: Publisher; life: AbortController; wantedAt: number }>();
  const failures: unknown[] = [];
  const stopAll = (): void => {
    for (const { life } of running.values()) life.abort();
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
        else if (job && performance.now() - job.wantedAt > LINGER_MS) job.life.abort();
        if (job || !wanted.has(name)) continue;
        const [publisher, life] = [new Publisher(term, name, spec, needs, () => bell.ring()), new AbortController()];
        running.set(name, { publisher, life, wantedAt: performance.now() });
        // Not awaited at the end: it may be waiting for a dead link, and a leader must resign at once. The fence holds it.
        void publisher
          .run(life.signal)
          .catch((error) => failures.push(error))
          .finally(() => {
            running.delete(name);
            bell.ring();
          });
      }
      const stateOf = (name: string) => running.get(name)?.publisher.state;
      const vouch: Vouch = {
        term: lease,
        sessions: members.map(({ session }) => session),
        current: [...running.keys()].map(stateOf).flatMap((state) => (state?.is === "current" ? state.line : [])),
        refused: [...wanted].filter((name) => !pooled.specs.has(name) || stateOf(name)?.is === "refused"),
      };
      const value = sealJson(roster.keys.vouch, vouch);
      if (!roster.entry(roster.keys.vouch)?.value?.equals(value)) {
        const revision = await term.write([{ put: roster.keys.vouch, value, lease }]);
        while (roster.revision < revision && !signal.aborted) await roster.changed.next(signal);
      }
      await bell.next(signal, LINGER_MS);
    }
  } finally {
    stopAll();
    bell.close();
  }
}

async function compact({ etcd, roster }: Term, signal: AbortSignal): Promise<void> {
  let compacted = 0;
  while (!signal.aborted) {
    const { revision } = await etcd.read(only(roster.keys.leader));
    await pause(COMPACT_MS, signal);
    if (!signal.aborted && revision > compacted) await etcd.compact(revision);
    compacted = revision;
  }
}
