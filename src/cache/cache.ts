/**
 * All that the rest of the hub may do with the cache. Views that it hands out are read-only: only the methods here
 * change one. `ViewManager` implements it.
 */

import type { Emitter } from "../base/index.js";
import type { GetRead, Query, Representation } from "../kube/index.js";
import type { ResetReason } from "./consistency/cluster-guard.js";
import type { LoadedView } from "./consistency/loaded-view.js";
import type { PendingWrite, WriteResult } from "./consistency/own-writes.js";
import type { Revocations } from "./consistency/revocations.js";
import type { Principal } from "./principal.js";
import type { CachedObject } from "./reads/cached-object.js";
import type { Attempt, Served, ViewRead } from "./reads/list.js";
import type { ReadVerb } from "./source/cloud-source.js";
import type { Listing } from "./source/source.js";
import type { CacheTotals, ReadonlyCatalog } from "./views/catalog.js";
import type { SingleObjects } from "./views/single-objects.js";
import type { View } from "./views/view.js";
import type { ViewRecord, ViewSpec } from "./views/view-record.js";
import type { Informer } from "./watch/informer.js";
import type { Reflector } from "./watch/reflector.js";

export interface Cache extends CacheReads, CacheWatches, CacheWrites, CacheErasure {
  /** False in `--working-mode cloud`, and for the cache of excluded reads. A view then lives only while it is watched. */
  readonly keeps: boolean;
  /** For code that must look at the views themselves, such as the readiness check. */
  readonly catalog: ReadonlyCatalog;
  /** What it keeps on disk. */
  totals(): CacheTotals;
  /** Who would answer for this view now; nothing if no one can be reached. */
  origin(spec: ViewSpec): "cloud" | "pool" | undefined;
}

interface CacheReads {
  /** The newest state of one object that the principal holds. Nothing if it is unknown. It sends no request. */
  get(principal: Principal, read: GetRead): Promise<CachedObject | undefined>;
  /** Records that a client was given an object of this view, so that it is never given an older one. */
  noteReader(view: View, principal: Principal): Promise<void>;
  /** A list from a view that a watch keeps current. Nothing if there is none, or if the client has seen newer objects. */
  listLive(read: ViewRead): Promise<Served | undefined>;
  /** A list that is first brought up to date, by a new list or a resumed watch. */
  listFresh(read: ViewRead, attempt: Attempt): Promise<Served>;
  /** The best list on disk, marked with its age. Nothing if it is unknown. It sends no request. */
  listCached(read: ViewRead): Promise<Served | undefined>;
  /** Lists the view from its source, and keeps it. With `latest`, a list that is already under way will not do. */
  refresh(spec: ViewSpec, principal: Principal, latest: boolean, onProgress?: () => void): Promise<LoadedView>;
  /** Reads the object that `spec.query` names from the cloud, and keeps it. */
  fetchObject(spec: ViewSpec, principal: Principal, signal: AbortSignal): Promise<void>;
}

interface CacheWatches {
  /** The view's reflector, which is started if the view was dormant. Watchers join it. */
  watch(loaded: LoadedView, principal: Principal): Reflector;
  /** Nothing while the view is dormant. */
  reflectorOf(view: View): Reflector | undefined;
  /** For a part of the hub that needs one query kept current. The informer does nothing until it is run. */
  subscribe(principal: Principal, query: Query, representation: Representation): Informer;
  /** Whether a watch from `version` must get a 410, as that version may be from before a reset. */
  isVoid(version: number, reflector: Reflector): boolean;
  /** Makes sure that the view can name its objects' kind, which a bookmark needs. */
  learnItemKind(view: View, principal: Principal, signal: AbortSignal): Promise<void>;
  /** Whether a leader keeps the pool's replica of this view current. */
  isVouched(spec: ViewSpec): boolean;
  /** What `origin` gives may have changed. */
  readonly originChanged: Emitter;
  readonly upstreamWatches: number;
}

/** These keep what the cloud said to a request that the proxy forwarded. */
interface CacheWrites {
  /**
   * Gives `answer` once the cluster has been checked, so that it is not stored beside another cluster's objects. If
   * the check is slow or refused, the answer goes ahead. A later check that fails resets it with all the rest.
   */
  whenVerified<Answer>(answer: Promise<Answer>): Promise<Answer>;
  /** Keeps a complete list. `floor` is a version that the cloud had reached before it was asked for the latest. */
  recordList(spec: ViewSpec, principal: Principal, listing: Listing, floor?: number): Promise<LoadedView>;
  /** Keeps objects that were seen one by one, and the absence of others. */
  readonly singles: Pick<SingleObjects, "highWater" | "noteObject" | "noteAbsence" | "notePages">;
  /** Call it before a write is sent. The result takes the write's answer, so that its client reads its own write. */
  recordWrite(write: PendingWrite): (answer: WriteResult) => Promise<void>;
  /** A pinned view is never evicted. `confirmedAt` is when the cloud last confirmed it, in ms since 1970. */
  amend(view: View, fields: Partial<Pick<ViewRecord, "pinned" | "confirmedAt">>): Promise<void>;
}

interface CacheErasure {
  drop(view: View): Promise<void>;
  /** Fetches a view that was dropped again, if it was kubelet's. */
  refetch(dropped: View): void;
  /** Drops the views that a refusal revokes, if it proves true. */
  refused(read: RefusedRead): Promise<void>;
  /** Drops the views that a proven refusal revokes. */
  revoke(spec: ViewSpec, status: number): Promise<void>;
  /** Calls `erase` if the refusal proves true. `what` names the data, as one refusal may concern several kinds. */
  confirmRefusal(what: string, read: RefusedRead, erase: () => Promise<void>): Promise<void>;
  /** The same for requests that are not reads of a view. */
  readonly revocations: Pick<Revocations, "confirm">;
  /** Whether the data for `spec` is kubelet's, and a reboot needs it. */
  isNeeded(spec: ViewSpec): Promise<boolean>;
  /** Whether a pod on this node refers to the object that `query` names. Autonomy knows, and sets this. */
  isUsedByPods: (query: Query) => Promise<boolean>;
  readonly wasReset: Emitter<[ResetReason]>;
}

/** A read that the cloud has refused. */
export interface RefusedRead {
  spec: ViewSpec;
  verb: ReadVerb;
  principal: Principal;
  status: number;
}
