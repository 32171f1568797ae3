/** Where an answer comes from, and how current it is. */
import type { Cache } from "../cache.js";
import type { View } from "../views/view.js";

export interface Origin {
  source: "cloud" | "cache" | "pool";
  /** Set when the answer may be out of date: when the cloud last vouched for it, in ms since 1970. */
  asOf?: number | undefined;
}

export const FROM_CLOUD: Origin = { source: "cloud" };

/** `live`: a mirror is being fed, and has reached `checkpoint`. */
export type Held = { kind: "live"; checkpoint: number } | { kind: "not-live" };

export function heldIn(cache: Cache, view: View | undefined): Held {
  if (!view || cache.reflectorOf(view)?.state.kind !== "live") return { kind: "not-live" };
  const { checkpoint, correctedVersion } = view.record;
  return checkpoint > correctedVersion ? { kind: "live", checkpoint } : { kind: "not-live" };
}

export function recalledFrom(view: View): Origin {
  return { source: "cache", asOf: view.record.confirmedAt };
}

/** For a view that the pool feeds, whose age is unknown unless a leader vouches for it. */
export function fromPool(cache: Cache, { record }: View): Origin | undefined {
  if (cache.origin(record.spec) !== "pool") return undefined;
  return { source: "pool", asOf: cache.isVouched(record.spec) ? undefined : record.confirmedAt };
}
