import type { Asker, Cache, View, ViewSpec } from "../../cache/index.js";
import { type Read, type ResourceRequest, failure, StatusError } from "../../kube/index.js";
import type { Origin } from "../response.js";
import type { Held, Reach } from "./choose-source.js";
import type { Exchange } from "../context.js";

/** A get, list or watch, with all that was decided about it. */
export interface Reading<R extends Read = Read> extends Exchange<ResourceRequest> {
  read: R;
  /** Whose views serve it: the asker's own, or the node's where the resource is shared. */
  owner: Asker;
  /** The view that is mirrored for it. Wider than the read's query where the resource is shared. */
  spec: ViewSpec;
  /** Aborts when the asker loses its right to a shared view. */
  revoked: AbortSignal | undefined;
}

export function reachOf({ cloud, cache, spec }: Reading): Reach {
  return cloud.link.state === "offline" ? (cache.origin(spec) ?? "none") : "cloud";
}

export function heldIn(cache: Cache, view: View | undefined): Held {
  if (!view || cache.feedOf(view)?.state.is !== "live") return { is: "not-live" };
  const { checkpoint, correctedAt } = view.record;
  return checkpoint > correctedAt ? { is: "live", checkpoint } : { is: "not-live" };
}

export function recalledFrom(view: View): Origin {
  return { source: "cache", asOf: view.record.confirmedAt };
}

/** For a view that the pool feeds, whose age is unknown unless a leader vouches for it. */
export function fromPool(cache: Cache, { record }: View): Origin | undefined {
  if (cache.origin(record.spec) !== "pool") return undefined;
  return { source: "pool", asOf: cache.isVouched(record.spec) ? undefined : record.confirmedAt };
}

export function unknown(): StatusError {
  return new StatusError(
    failure(503, "the cloud cannot be reached, and Edge Hub holds no current answer to this request"),
  );
}
