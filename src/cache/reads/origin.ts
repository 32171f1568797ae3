/** Decides whether a view is live, and which `Origin` its answers have. */
import type { Cache, Origin } from "../cache.js";
import type { View } from "../views/view.js";

export const FROM_CLOUD: Origin = { source: "cloud" };
export const FROM_SITE: Origin = { source: "site" };

/** A view is `live` when its reflector has caught up, to `checkpoint`. */
export type Liveness = { kind: "live"; checkpoint: number } | { kind: "not-live" };

export function livenessOf(cache: Cache, view: View | undefined): Liveness {
  if (!view || cache.reflectorOf(view)?.state.kind !== "live") return { kind: "not-live" };
  const { checkpoint, correctedVersion } = view.record;
  return checkpoint > correctedVersion ? { kind: "live", checkpoint } : { kind: "not-live" };
}

/** The origin of an answer from a stored view that may be stale. */
export function cachedOrigin(view: View): Origin {
  return { source: "cache", asOf: view.record.confirmedAt };
}

/** The origin of a view that comes from the pool. It may be stale unless a leader keeps the replica current. */
export function fromPool(cache: Cache, { record }: View): Origin | undefined {
  if (cache.origin(record.spec) !== "pool") return undefined;
  return { source: "pool", asOf: cache.isReplicaCurrent(record.spec) ? undefined : record.confirmedAt };
}
