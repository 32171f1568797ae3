/** Keeps what a write's answer shows, so that its client reads its own write even if the link drops right after. */
import { Cancellation, pause } from "../../base/index.js";
import { readListing, type readObjectAnswer } from "../source/responses.js";
import type { Asker } from "../principal.js";
import type { Cache } from "../cache.js";
import type { Place } from "../views/single-objects.js";
import { type Item, codecFor, type Form, matcherFor, type ResourceRequest } from "../../kube/index.js";
import { type Wire, asResponse } from "../../proxy/index.js";

/** Their answer is the whole object. */
const WHOLE_OBJECT = new Set(["", "status", "ephemeralcontainers", "resize", "finalize", "approval"]);
/** They change the object, and answer with something else. */
const UNSEEN_CHANGE = new Set(["scale", "eviction", "binding"]);

/** A write's event leaves the API server within milliseconds of its answer, and must then be synced. */
const ECHO_MS = 100;

export type Said = ReturnType<typeof readObjectAnswer>;

export function changesAnObject({ subresource, params }: ResourceRequest): boolean {
  return !params.has("dryRun") && (WHOLE_OBJECT.has(subresource) || UNSEEN_CHANGE.has(subresource));
}

export interface Outcome {
  cache: Cache;
  owner: Asker;
  request: ResourceRequest;
  /** The newest version that was held before the write was sent. */
  highWater: number;
  lazy: boolean;
}

export async function noteOutcome(outcome: Outcome, wire: Wire, said: Said | undefined): Promise<void> {
  const { cache, owner, request, highWater } = outcome;
  const { verb, subresource, name } = request;
  const gone = (place: Place, uid: string): Promise<void> =>
    cache.singles.noteAbsence(owner, place, { is: "gone", uid }, highWater);
  if (wire.status === 404 && said?.is === "status" && name && said.name === name && !subresource)
    return gone(request, "");
  if (wire.status >= 300) return;
  if (verb === "deletecollection") return noteCollection(outcome, wire);
  if (!said) return;
  if (UNSEEN_CHANGE.has(subresource)) {
    const upTo = said.is === "object" && said.item.version > 0 ? said.item.version - 1 : highWater;
    return cache.singles.noteAbsence(owner, request, { is: "changed", uid: "" }, upTo);
  }
  if (said.is === "status") return verb === "delete" ? gone(request, said.uid) : undefined;
  const { form, shell, item } = said;
  if (item.version === 0) return;
  if (isRemoved(request, form, item)) return gone(placeOf(request, item), item.uid);
  // Events are many and read by no one here, unless someone does.
  if (request.resource === "events" && cache.catalog.about(owner.identity, request, item.name).length === 0) return;
  await echoOf(outcome, form, item);
  await cache.singles.noteObject(owner, request, form, shell, item, outcome.lazy);
}

/** Waits for a live watch to bring the same state. Keeping it apart, only to erase it then, costs three times the flash. */
async function echoOf({ cache, owner, request }: Outcome, form: Form, item: Item): Promise<void> {
  const list = cache.catalog.about(owner.identity, request, item.name).find((view) => {
    const { spec, checkpoint } = view.record;
    const isAwaited = checkpoint < item.version && cache.feedOf(view)?.state.is === "live";
    const isAlike = view.record.form === form && spec.query.version === request.version;
    return isAwaited && isAlike && cache.origin(spec) === "cloud" && matcherFor(spec.query, form)?.(item);
  });
  if (!list) return;
  const heard = new Cancellation();
  const unsubscribe = cache.catalog.changed.add(() => list.record.checkpoint >= item.version && heard.abort());
  await pause(ECHO_MS, heard);
  unsubscribe();
}

/** For a write whose answer was not read. Watched views hear of it from the cloud, and a reboot needs kubelet's. */
export async function forgetTouched({ cache, owner, request }: Outcome): Promise<void> {
  const views = cache.catalog.about(owner.identity, request, request.name).filter((view) => {
    const { namespace } = view.record.spec.query;
    const isNear = !namespace || !request.namespace || namespace === request.namespace;
    return isNear && !view.record.pinned && !cache.feedOf(view);
  });
  await Promise.all(views.map((view) => cache.catalog.drop(view)));
}

/** The answer lists the objects as they were before, so it cannot tell which of them linger on a finalizer. */
async function noteCollection({ cache, owner, request }: Outcome, wire: Wire): Promise<void> {
  if (cache.catalog.about(owner.identity, request).length === 0) return;
  const { form, items } = await readListing(asResponse(wire), "json");
  for (const item of items) {
    const gone = request.resource !== "pods" && codecFor(form).metadata(item).removable;
    const absence = gone ? ({ is: "gone", uid: item.uid } as const) : ({ is: "changed", uid: "" } as const);
    await cache.singles.noteAbsence(owner, placeOf(request, item), absence, item.version);
  }
}

function isRemoved({ verb, resource }: ResourceRequest, form: Form, item: Item): boolean {
  const { removable, terminating } = codecFor(form).metadata(item);
  // A namespace lingers on the finalizers in its spec.
  return removable && resource !== "namespaces" && (terminating || verb === "delete");
}

function placeOf(request: ResourceRequest, { namespace, name }: Item): Place {
  return { ...request, namespace, name };
}
