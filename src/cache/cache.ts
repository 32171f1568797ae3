/**
 * The cache's public interface, which `ViewManager` implements. The views that it returns are read-only.
 *
 * A view is one identity's result for one query at one resourceVersion, its checkpoint. A view is live while a
 * reflector keeps it current with an upstream watch, and dormant otherwise. A view that kubelet reads is pinned.
 */

import type { Emitter } from "../base/index.js";
import type { Headers } from "../cloud/index.js";
import type { GetRead, Query, Read, Representation, ResourceRequest } from "../kube/index.js";
import type { ResetReason } from "./consistency/cluster-guard.js";
import type { LoadedView } from "./consistency/loaded-view.js";
import type { Revocations } from "./consistency/revocations.js";
import type { Principal } from "./principal.js";
import type { ListSnapshot } from "./reads/cached-list.js";
import type { CachedObject } from "./reads/cached-object.js";
import type { ReadVerb } from "./source/cloud-source.js";
import type { readObjectResponse } from "./source/responses.js";
import type { Listing } from "./source/source.js";
import type { CacheTotals, ReadonlyCatalog } from "./views/catalog.js";
import type { SingleObjects } from "./views/single-objects.js";
import type { View } from "./views/view.js";
import type { ViewRecord, ViewSpec } from "./views/view-record.js";
import type { Informer } from "./watch/informer.js";
import type { Reflector } from "./watch/reflector.js";

export interface Cache extends CacheReads, CacheWatches, CacheWrites, CacheErasure {
  /**
   * False in `--working-mode cloud`, and for the cache of excluded reads. A view then lasts only while it is watched.
   */
  readonly isPersistent: boolean;
  /** For code that must look at the views themselves, such as the readiness check. */
  readonly catalog: ReadonlyCatalog;
  /** The size of what is stored on disk. */
  totals(): CacheTotals;
  /** Where this view would be fetched from now. Undefined if no source is reachable. */
  origin(spec: ViewSpec): "cloud" | "pool" | undefined;
}

interface CacheReads {
  /** The newest cached state of one object for this principal, or undefined if it is unknown. It sends no request. */
  get(principal: Principal, read: GetRead): Promise<CachedObject | undefined>;
  /** Records that a client was given an object of this view, so that it is never given an older one. */
  noteReader(view: View, principal: Principal): Promise<void>;
  /** Lists from a live view. Undefined if there is none, or if the client has seen newer objects. */
  listLive(read: ViewRead): Promise<Served | undefined>;
  /** Brings the view up to date, by a new list or a resumed watch, and then lists from it. */
  listFresh(read: ViewRead, attempt: Attempt): Promise<Served>;
  /** The best stored list, marked with its age, or undefined if it is unknown. It sends no request. */
  listCached(read: ViewRead): Promise<Served | undefined>;
  /** Lists the view from its source and stores it. With `latest`, it does not share a list that has already started. */
  refresh(spec: ViewSpec, principal: Principal, latest: boolean, onProgress?: () => void): Promise<LoadedView>;
  /** Gets the object that `spec.query` names from the cloud, and stores it. */
  fetchObject(spec: ViewSpec, principal: Principal, signal: AbortSignal): Promise<void>;
}

interface CacheWatches {
  /** Returns the view's reflector, and starts one if the view was dormant. */
  watch(loaded: LoadedView, principal: Principal): Reflector;
  /** Undefined while the view is dormant. */
  reflectorOf(view: View): Reflector | undefined;
  /** For a part of the hub that needs one query kept current. The informer does nothing until it is run. */
  subscribe(principal: Principal, query: Query, representation: Representation): Informer;
  /** Whether a watch from `version` must get a 410, as that version may be from before a reset. */
  isVoid(version: number, reflector: Reflector): boolean;
  /** Looks up the kind of the view's objects if it is not known yet. A bookmark event needs it. */
  learnItemKind(view: View, principal: Principal, signal: AbortSignal): Promise<void>;
  /** Whether a leader keeps the pool's replica of this view current. */
  isReplicaCurrent(spec: ViewSpec): boolean;
  /** Emits when the result of `origin` may have changed. */
  readonly originChanged: Emitter;
  readonly upstreamWatches: number;
}

/** These methods store the cloud's responses to requests that the proxy forwarded. */
interface CacheWrites {
  /**
   * Resolves to `answer` once the cluster guard has run, so that it is not stored beside another cluster's objects. A
   * slow or refused check does not block it. If a later check fails, the whole cache is reset.
   */
  whenVerified<Answer>(answer: Promise<Answer>): Promise<Answer>;
  /** Stores a complete list. `floor` is a version that the cloud had reached before this consistent list was sent. */
  recordList(spec: ViewSpec, principal: Principal, listing: Listing, floor?: number): Promise<LoadedView>;
  /** Stores single objects and tombstones. */
  readonly singles: Pick<SingleObjects, "highWater" | "noteObject" | "noteAbsence" | "notePages">;
  /** Call it before a write is sent, and pass the response to the returned function. This gives read-your-writes. */
  recordWrite(write: PendingWrite): (answer: WriteResult) => Promise<void>;
  /** A pinned view is never evicted. `confirmedAt` is when the cloud last confirmed it, in ms since 1970. */
  amend(view: View, fields: Partial<Pick<ViewRecord, "pinned" | "confirmedAt">>): Promise<void>;
}

interface CacheErasure {
  drop(view: View): Promise<void>;
  /** Schedules a dropped view to be fetched again, if it was pinned. */
  refetch(dropped: View): void;
  /** Drops the views that a 403 or 404 revokes, once `Revocations` has confirmed it. */
  refused(read: RefusedRead): Promise<void>;
  /** Drops the views that an already confirmed 403 or 404 revokes. */
  revoke(spec: ViewSpec, status: number): Promise<void>;
  /**
   * Calls `erase` if the refusal is confirmed. `what` names the data, because one refusal may concern several kinds.
   */
  confirmRefusal(what: string, read: RefusedRead, erase: () => Promise<void>): Promise<void>;
  /** Confirms refusals of requests that are not reads of a view. */
  readonly revocations: Pick<Revocations, "confirm">;
  /** Whether the data for `spec` is kubelet's, and a reboot needs it. */
  isNeeded(spec: ViewSpec): Promise<boolean>;
  /** Whether a pod on this node refers to the object that `query` names. The autonomy feature sets this. */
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

/** A list or a watch, with the view that serves it. */
export interface ViewRead {
  read: Read;
  /** Whose views serve it: the client's own, or the node's where the resource is shared. */
  owner: Principal;
  /** The view that is mirrored for it. Wider than the read's query where the resource is shared. */
  spec: ViewSpec;
}

/** One try at getting an answer from the cloud. */
export interface Attempt {
  signal: AbortSignal;
  /** Called as bytes arrive, so that a slow answer is not taken for a stalled one. */
  onProgress(): void;
}

export type Served = ListSnapshot & { origin: Origin };

/** Where an answer comes from, and how current it is. */
export interface Origin {
  source: "cloud" | "cache" | "pool" | "site";
  /** Set when the answer may be stale: when the cloud last confirmed it, in ms since 1970. */
  asOf?: number | undefined;
}

/** A write that is about to be sent. */
export interface PendingWrite {
  request: ResourceRequest;
  principal: Principal;
  /** The node's principal, if all clients share the node's view of this resource. */
  sharedOwner: Principal | undefined;
  /** The object changes often and matters little, so its disk write may be deferred. */
  lazy: boolean;
}

/** The cloud's response to a write. */
export interface WriteResult {
  status: number;
  /** Undefined if the response was too large to read. `body` is decompressed. */
  read?: { headers: Headers; body: Buffer; parsedBody: ReturnType<typeof readObjectResponse> | undefined };
}
