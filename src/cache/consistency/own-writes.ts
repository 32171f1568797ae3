/** Keeps what a write's answer shows, so that its client reads its own write even if the link drops right after. */
import { Readable } from "node:stream";
import { Cancellation, sleep } from "../../base/index.js";
import type { Headers } from "../../cloud/index.js";
import {
  codecFor,
  matcherFor,
  type RawObject,
  type Representation,
  type ResourceRequest,
  unlessWireError,
} from "../../kube/index.js";
import type { Cache } from "../cache.js";
import type { Principal } from "../principal.js";
import { readListing, type readObjectAnswer } from "../source/responses.js";
import type { Place } from "../views/single-objects.js";

/** Their answer is the whole object. */
const WHOLE_OBJECT = new Set(["", "status", "ephemeralcontainers", "resize", "finalize", "approval"]);
/** They change the object, and answer with something else. */
const UNSEEN_CHANGE = new Set(["scale", "eviction", "binding"]);

/** A write's event leaves the API server within milliseconds of its answer, and must then be synced. */
const ECHO_MS = 100;

type Said = ReturnType<typeof readObjectAnswer>;

export function changesAnObject({ subresource, params }: ResourceRequest): boolean {
  return !params.has("dryRun") && (WHOLE_OBJECT.has(subresource) || UNSEEN_CHANGE.has(subresource));
}

/** A write that is about to be sent. */
export interface PendingWrite {
  request: ResourceRequest;
  principal: Principal;
  /** The node, where it holds this resource for everyone. */
  sharedOwner: Principal | undefined;
  /** Its object changes all the time and matters little, so it may wait in memory. */
  lazy: boolean;
}

/** The cloud's answer to a write. */
export interface WriteResult {
  status: number;
  /** Nothing if the answer was too large to read. `body` is not compressed, and `said` is what it holds. */
  read?: { headers: Headers; body: Buffer; said: Said | undefined };
}

/** Notes the versions that are held now. The returned function takes the answer. */
export function recordWrite(
  cache: Cache,
  { request, principal, sharedOwner, lazy }: PendingWrite,
): (result: WriteResult) => Promise<void> {
  const owners = sharedOwner && sharedOwner.identity !== principal.identity ? [principal, sharedOwner] : [principal];
  const outcomes = (changesAnObject(request) ? owners : []).map((owner) => ({
    cache,
    owner,
    request,
    lazy,
    highWater: cache.singles.highWater(owner.identity, request),
  }));
  return async ({ status, read }) => {
    for (const outcome of outcomes) {
      const isHeld = cache.catalog.about(outcome.owner.identity, request, request.name).length > 0;
      if (!read) await (status < 300 && forgetTouched(outcome));
      else if (isHeld || (cache.keeps && outcome.owner === principal))
        await noteOutcome(outcome, status, read).catch(unlessWireError);
    }
  };
}

interface Outcome {
  cache: Cache;
  owner: Principal;
  request: ResourceRequest;
  /** The newest version that was held before the write was sent. */
  highWater: number;
  lazy: boolean;
}

async function noteOutcome(outcome: Outcome, status: number, read: NonNullable<WriteResult["read"]>): Promise<void> {
  const { said } = read;
  const { cache, owner, request, highWater } = outcome;
  const { verb, subresource, name } = request;
  const gone = (place: Place, uid: string): Promise<void> =>
    cache.singles.noteAbsence(owner, place, { kind: "gone", uid }, highWater);
  if (status === 404 && said?.kind === "status" && name && said.name === name && !subresource) return gone(request, "");
  if (status >= 300) return;
  if (verb === "deletecollection") return noteCollection(outcome, read);
  if (!said) return;
  if (UNSEEN_CHANGE.has(subresource)) {
    const upTo = said.kind === "object" && said.item.version > 0 ? said.item.version - 1 : highWater;
    return cache.singles.noteAbsence(owner, request, { kind: "changed", uid: "" }, upTo);
  }
  if (said.kind === "status") return verb === "delete" ? gone(request, said.uid) : undefined;
  const { representation, listEnvelope, item } = said;
  if (item.version === 0) return;
  if (isRemoved(request, representation, item)) return gone(placeOf(request, item), item.uid);
  // Events are many and read by no one here, unless someone does.
  if (request.resource === "events" && cache.catalog.about(owner.identity, request, item.name).length === 0) return;
  await echoOf(outcome, representation, item);
  await cache.singles.noteObject(owner, request, representation, listEnvelope, item, outcome.lazy);
}

/** Waits for a live watch to bring the same state. Keeping it apart, only to erase it then, costs three times the flash. */
async function echoOf(
  { cache, owner, request }: Outcome,
  representation: Representation,
  item: RawObject,
): Promise<void> {
  const list = cache.catalog.about(owner.identity, request, item.name).find((view) => {
    const { spec, checkpoint } = view.record;
    const isAwaited = checkpoint < item.version && cache.reflectorOf(view)?.state.kind === "live";
    const isAlike = view.record.representation === representation && spec.query.version === request.version;
    return isAwaited && isAlike && cache.origin(spec) === "cloud" && matcherFor(spec.query, representation)?.(item);
  });
  if (!list) return;
  const heard = new Cancellation();
  const unsubscribe = cache.catalog.changed.add(() => list.record.checkpoint >= item.version && heard.abort());
  await sleep(ECHO_MS, heard);
  unsubscribe();
}

/** For a write whose answer was not read. Watched views hear of it from the cloud, and a reboot needs kubelet's. */
async function forgetTouched({ cache, owner, request }: Outcome): Promise<void> {
  const views = cache.catalog.about(owner.identity, request, request.name).filter((view) => {
    const { namespace } = view.record.spec.query;
    const isNear = !namespace || !request.namespace || namespace === request.namespace;
    return isNear && !view.record.pinned && !cache.reflectorOf(view);
  });
  await Promise.all(views.map((view) => cache.drop(view)));
}

/** The answer lists the objects as they were before, so it cannot tell which of them linger on a finalizer. */
async function noteCollection(
  { cache, owner, request }: Outcome,
  { headers, body }: NonNullable<WriteResult["read"]>,
): Promise<void> {
  if (cache.catalog.about(owner.identity, request).length === 0) return;
  const { representation, items } = await readListing(
    { headers: { "content-type": headers["content-type"] }, body: Readable.from([body]) },
    "json",
  );
  for (const item of items) {
    const gone = request.resource !== "pods" && codecFor(representation).metadata(item).removable;
    const tombstone = gone ? ({ kind: "gone", uid: item.uid } as const) : ({ kind: "changed", uid: "" } as const);
    await cache.singles.noteAbsence(owner, placeOf(request, item), tombstone, item.version);
  }
}

function isRemoved({ verb, resource }: ResourceRequest, representation: Representation, item: RawObject): boolean {
  const { removable, terminating } = codecFor(representation).metadata(item);
  // A namespace lingers on the finalizers in its spec.
  return removable && resource !== "namespaces" && (terminating || verb === "delete");
}

function placeOf(request: ResourceRequest, { namespace, name }: RawObject): Place {
  return { ...request, namespace, name };
}
