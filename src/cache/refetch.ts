import { Backoff, pause } from "../base/time.js";
import { Refusal } from "./source.js";
import type { Storage } from "./storage.js";
import type { ViewSpec } from "./view-record.js";

/** A reboot depends on these views, so they are asked for often. */
const RETRY_MS = { first: 1_000, longest: 16_000 };

/**
 * Fetches kubelet's views that were damaged, or could not be written before a restart.
 * `fetch` returns nothing while there is no one to ask.
 */
export async function refetchLost(
  storage: Storage,
  signal: AbortSignal,
  fetch: (spec: ViewSpec) => Promise<unknown> | undefined,
): Promise<void> {
  const { failedKeys, catalog } = storage;
  const backoff = new Backoff(RETRY_MS.first, RETRY_MS.longest);
  while (!signal.aborted) {
    const lost = failedKeys.list().filter(({ key, refetch }) => refetch && !catalog.holds(key));
    if (lost.length === 0) {
      backoff.reset();
      await failedKeys.changed.next(signal);
      continue;
    }
    for (const { key, refetch: spec } of lost) {
      const fetching = spec && !signal.aborted && fetch(spec);
      if (!fetching) continue;
      try {
        await fetching;
      } catch (error) {
        if (!(error instanceof Refusal) || error.status >= 429) continue;
      }
      if (!catalog.holds(key) && storage.isWritable) failedKeys.clear(key);
    }
    await pause(backoff.nextMs(), signal);
  }
}
