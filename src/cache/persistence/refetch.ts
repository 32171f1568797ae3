import { Backoff, sleep } from "../../base/index.js";
import type { FailedKey } from "../../storage/index.js";
import { UpstreamStatusError } from "../source/source.js";
import { isSpec, type ViewSpec } from "../views/view-record.js";
import type { CacheStorage } from "./cache-storage.js";

/** A reboot depends on these views, so the backoff is short. */
const RETRY_MS = { first: 1_000, max: 16_000 };

/** A node that has lost its cache must leave room on the link for kubelet. */
const CONCURRENCY = 4;
/** Kubelet's watches have just ended, and it is about to list most of these views itself. */
const HEAD_START_MS = 1_000;

/**
 * Fetches the pinned views that were damaged, reset, or not written before a restart. `fetch` returns undefined while
 * no source is reachable. `confirm` calls `giveUp` if the refusal is confirmed.
 */
export async function refetchLost(
  storage: CacheStorage,
  signal: AbortSignal,
  fetch: (spec: ViewSpec) => Promise<unknown> | undefined,
  confirm: (spec: ViewSpec, refusal: UpstreamStatusError, giveUp: () => void) => Promise<void>,
): Promise<void> {
  const { failedKeys, catalog } = storage;
  const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
  while (!signal.aborted) {
    const lost = failedKeys.list().filter(({ key, refetch }) => isSpec(refetch) && !catalog.holds(key));
    if (lost.length === 0) {
      backoff.reset();
      await failedKeys.changed.next(signal);
      await sleep(HEAD_START_MS, signal);
      continue;
    }
    const refetchOne = async ({ key, refetch: spec }: FailedKey): Promise<void> => {
      if (!isSpec(spec)) return;
      const fetching = !signal.aborted && !catalog.holds(key) && fetch(spec);
      if (!fetching) return;
      const forget = (): void => {
        if (!catalog.holds(key) && storage.isWritable) failedKeys.clear(key);
      };
      try {
        await fetching;
        forget();
      } catch (error) {
        if (!(error instanceof UpstreamStatusError) || error.status >= 429) return;
        if (error.status === 403 || error.status === 404) await confirm(spec, error, forget);
        else forget();
      }
    };
    for (let at = 0; at < lost.length; at += CONCURRENCY)
      await Promise.all(lost.slice(at, at + CONCURRENCY).map(refetchOne));
    await sleep(backoff.nextMs(), signal);
  }
}
