import type { Cache, Principal, View, ViewSpec } from "../../cache/index.js";
import { failure, type Read, type ResourceRequest, StatusError } from "../../kube/index.js";
import type { RequestContext } from "../context.js";
import type { Origin } from "../response.js";
import type { Held, Reach } from "./choose-source.js";

/** A get, list or watch, with all that was decided about it. */
export interface ReadContext<R extends Read = Read> extends RequestContext<ResourceRequest> {
  read: R;
  /** Whose views serve it: the asker's own, or the node's where the resource is shared. */
  owner: Principal;
  /** The view that is mirrored for it. Wider than the read's query where the resource is shared. */
  spec: ViewSpec;
  /** Aborts when the asker loses its right to a shared view. */
  revoked: AbortSignal | undefined;
}

export function reachOf({ cloud, cache, spec }: ReadContext): Reach {
  return cloud.link.state === "offline" ? (cache.origin(spec) ?? "none") : "cloud";
}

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

export function unknown(): StatusError {
  return new StatusError(
    failure(503, "the cloud cannot be reached, and Edge Hub holds no current answer to this request"),
  );
}
