/** Gets the objects for a list, or for the start of a watch, from a mirror or from disk. */

import { groupResource, isTable, WireError } from "../../kube/index.js";
import {
  type Attempt,
  FROM_CLOUD,
  fromPool,
  heldIn,
  type Origin,
  type ReadContext,
  recalledFrom,
} from "../../proxy/index.js";
import type { LoadedView } from "../consistency/loaded-view.js";
import type { View } from "../views/view.js";
import { type Cover, correctionsFor, coverOf, readCachedList, type Snapshot, snapshotOf } from "./cached-list.js";

export type Served = Snapshot & { origin: Origin };

/** Listing a smaller view again costs the link less than the wait for a resumed watch is worth. */
const RESUME_ABOVE_BYTES = 32 * 1024;

/** Throws where the server has the resource in no form that the client takes, which is the server's to say. */
export function coverFor({ read }: ReadContext, loaded: LoadedView): Cover {
  const cover = read.representations.includes(loaded.view.record.representation) && coverOf(loaded, read.query);
  if (!cover) throw new WireError("the view cannot answer this request");
  return cover;
}

/** From the live mirror, unless the client has already been given something that it has yet to receive. */
export async function fromMirror(reading: ReadContext): Promise<Served | undefined> {
  const { cache, spec } = reading;
  const view = cache.catalog.find(spec);
  const objects = view?.peek();
  if (!view || !objects || heldIn(cache, view).kind !== "live") return undefined;
  const snapshot = await unlessOvertaken(reading, coverFor(reading, { view, objects }));
  return snapshot && given(reading, snapshot, fromPool(cache, view) ?? { source: "cache" });
}

export async function fromRefresh(reading: ReadContext, attempt: Attempt): Promise<Served> {
  const { cache, spec, owner, read } = reading;
  const { freshness } = read;
  const atLeast = "version" in freshness ? freshness.version : 0;
  const resumed = freshness.need !== "latest" && (await resume(reading, attempt));
  if (resumed && resumed.version >= atLeast) return resumed;
  const source = cache.origin(spec) ?? "cloud";
  // A list that is already under way is too old for a client that has seen more than the view.
  const latest = freshness.need !== "any" || cache.catalog.find(spec) !== undefined;
  const loaded = await cache.refresh(spec, owner, latest, attempt.onProgress);
  const cover = coverFor(reading, loaded);
  if (source === "cloud" || cache.origin(spec) === "cloud") return given(reading, snapshotOf(cover), FROM_CLOUD);
  const snapshot = await unlessOvertaken(reading, cover);
  if (!snapshot) throw new WireError("the pool has yet to receive what the client was already given");
  return given(reading, snapshot, fromPool(cache, cover.view) ?? { ...recalledFrom(cover.view), source });
}

async function unlessOvertaken({ cache, read }: ReadContext, cover: Cover): Promise<Snapshot | undefined> {
  const isDormant = (other: View): boolean => heldIn(cache, other).kind !== "live";
  const { snapshot, changes, conflicts } = await correctionsFor(cache.catalog, cover, read.query, isDormant);
  return changes.size > 0 || conflicts.length > 0 ? undefined : snapshot;
}

/** Brings a large view up to date by its watch, which sends only what changed. */
async function resume(reading: ReadContext, attempt: Attempt): Promise<Served | undefined> {
  const { cache, spec, owner } = reading;
  const view = cache.catalog.find(spec);
  // Pods are listed again: kubelet must not start one that was deleted while the hub was down.
  if (!view || view.record.bytes < RESUME_ABOVE_BYTES || groupResource(spec.query) === "pods") return undefined;
  const objects = isTable(view.record.representation) ? undefined : await view.read();
  if (!objects) return undefined;
  await cache.follow({ view, objects }, owner).past(["starting", "catching-up"], attempt.signal);
  return fromMirror(reading);
}

export async function fromDisk(reading: ReadContext): Promise<Served | undefined> {
  const { cache, owner, read } = reading;
  if (!cache.keeps) return undefined;
  const { freshness } = read;
  const fits = ({ record }: View): boolean => {
    if (freshness.need === "exact")
      return record.unchangedSinceVersion <= freshness.version && freshness.version <= record.checkpoint;
    return freshness.need !== "notOlderThan" || record.checkpoint >= freshness.version;
  };
  const snapshot = await readCachedList(cache.catalog, owner, read.query, read.representations, fits);
  if (!snapshot) return undefined;
  if (freshness.need === "exact") {
    return given(reading, { ...snapshotOf(snapshot), version: freshness.version }, recalledFrom(snapshot.view));
  }
  const { view, corrected, version } = snapshot;
  if (corrected && view.record.correctedVersion < version) await view.amend({ correctedVersion: version });
  return given(reading, snapshot, recalledFrom(view));
}

/** The disk must know the version and the reader before the client does. */
async function given({ owner }: ReadContext, snapshot: Snapshot, origin: Origin): Promise<Served> {
  await snapshot.view.use(owner);
  await snapshot.view.saveCheckpoint();
  return { origin, ...snapshot };
}
