import type { Emitter } from "../../base/index.js";
import type { Headers } from "../../cloud/index.js";
import type { RawObject, WatchEvent } from "../../kube/index.js";
import type { Principal } from "../principal.js";
import type { Objects } from "../views/objects.js";
import type { ViewSpec, ViewState } from "../views/view-record.js";

export interface Listing extends ViewState {
  items: RawObject[];
  /** When the cloud last vouched for it, if not just now. */
  confirmedAt?: number | undefined;
  /** An earlier request began it, so it may be older than what the cloud had when this one was made. */
  isResumed?: boolean | undefined;
}

/** A watch yields this very array when it has received only a part of an event. */
export const PARTIAL_EVENT: WatchEvent[] = [];

/** The server answered, with something other than what was asked for. */
export class UpstreamStatusError extends Error {
  constructor(
    readonly status: number,
    readonly headers: Headers,
    /** Not compressed. */
    readonly body: Buffer,
  ) {
    super(`the API server answered ${status}`);
  }
}

/** Where mirrors get their state and their events. Its methods throw a `LinkError`, a `UpstreamStatusError` or a `WireError`. */
export interface Source {
  /** Who would answer for this view now; nothing if no one can be reached. */
  origin(spec: ViewSpec): "cloud" | "pool" | undefined;
  /** Whether a leader keeps the pool's copy of this view current. */
  isVouched?(spec: ViewSpec): boolean;
  /** An origin may have changed. */
  readonly changed: Emitter;
  /** The whole view, as new as the origin has it. It may share the objects that are `held` and unchanged. */
  list(
    spec: ViewSpec,
    principal: Principal,
    onProgress: () => void,
    signal: AbortSignal,
    held?: Objects,
  ): Promise<Listing>;
  /** Resolves once the watch is accepted. It may end at any time, and is then resumed. */
  watch(
    spec: ViewSpec,
    from: ViewState,
    principal: Principal,
    signal: AbortSignal,
  ): Promise<AsyncIterable<WatchEvent[]>>;
  /** The kind of the view's objects, for an empty list that does not tell. */
  itemKind(spec: ViewSpec, principal: Principal, signal: AbortSignal): Promise<string | undefined>;
}
