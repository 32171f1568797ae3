/** Finds a watch's changes by reading each node again and again. The runtime sends no events, so it must be asked. */
import { isDeepStrictEqual } from "node:util";
import { Notifier, race, sleep } from "../../base/index.js";
import { failure, type Status } from "../../kube/index.js";
import { shareThread } from "../share-thread.js";
import { merge, missing, type Read, type SiteObjects, type Source } from "./site-objects.js";
import type { KubeObject } from "./types.js";

export type Change = { type: "ADDED" | "MODIFIED" | "DELETED"; object: KubeObject } | { type: "ERROR"; status: Status };

/** The pause grows with the time that a reading takes, so that a watch uses at most a fifth of the hub. */
const PAUSE = { minMs: 1_000, maxMs: 10_000, perReadingMs: 4 };
/** A hub restarts within this time. After it, the client must not take that node's last state for the current one. */
const SILENCE_MS = 5_000;

/** `latest` has the objects that the client has, by the node that gave them. */
export async function* changesOf(
  objects: SiteObjects,
  read: Read,
  latest: Map<string, KubeObject[]>,
  limitMs: number,
): AsyncGenerator<Change> {
  const sources = objects.sourcesOf(read);
  const namesOf = (all: Source[]): string => all.map(({ node }) => node).join();
  const notifier = new Notifier();
  let error: Status | undefined;

  const poll = async ({ node, read: readNode }: Source, signal: AbortSignal): Promise<void> => {
    let [answeredAt, pauseMs] = [performance.now(), PAUSE.minMs];
    for (await sleep(pauseMs, signal); !signal.aborted && !error; await sleep(pauseMs, signal)) {
      const beganAt = performance.now();
      try {
        latest.set(node, (await readNode(signal)).objects);
        answeredAt = performance.now();
        pauseMs = Math.min(Math.max(PAUSE.minMs, (answeredAt - beganAt) * PAUSE.perReadingMs), PAUSE.maxMs);
      } catch (cause) {
        // The client was warned of a node that has never answered.
        const isLost = latest.has(node) && !signal.aborted && performance.now() - answeredAt > SILENCE_MS + pauseMs;
        if (isLost) error = failure(503, missing(read.kind, node, cause));
      }
      if (namesOf(objects.sourcesOf(read)) !== namesOf(sources))
        error = failure(410, "the pool's members have changed; list again");
      notifier.notify();
    }
  };

  const ending = new AbortController();
  const polls = sources.map((source) => (signal: AbortSignal) => poll(source, signal));
  let sent = merge(latest.values());
  void race(read.signal, [...polls, (signal) => sleep(limitMs, signal)]).finally(() => ending.abort());
  while (!ending.signal.aborted) {
    await notifier.next(ending.signal);
    const now = merge(latest.values());
    for (const [key, object] of sent) {
      if (isSameObject(object, now.get(key))) continue;
      sent.delete(key);
      yield { type: "DELETED", object };
    }
    for (const [key, object] of now) {
      await shareThread();
      if (!isDeepStrictEqual(object, sent.get(key))) yield { type: sent.has(key) ? "MODIFIED" : "ADDED", object };
    }
    sent = now;
  }
  if (error) yield { type: "ERROR", status: error };
}

/** An Event gets its UID only when the cloud takes it. */
function isSameObject({ metadata: { uid } }: KubeObject, other: KubeObject | undefined): boolean {
  return other !== undefined && (!uid || uid === (other.metadata.uid ?? uid));
}
