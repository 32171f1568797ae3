/**
 * Monotonic reads: a client is never given an older state of an object than it has already seen.
 *
 * A view is exact at its checkpoint, but its client may since have seen newer objects through a write, a GET or
 * another list. Those are in other views of the same identity. This module overlays them on a list, as corrections.
 *
 * Invariants:
 * 1. Only resourceVersions and UIDs decide which state is newer, never clocks.
 * 2. Corrections change the response alone. The view's objects stay exactly what the server listed.
 * 3. An object is removed only if another view proves that it is deleted, or no longer matches the query.
 * 4. A newer state that cannot be overlaid is a conflict. The caller must not serve the list to a client that has
 *    seen the conflicting view.
 *
 * Example: a client lists ConfigMaps as JSON at version 10, and gets A and B. It updates A (12) and deletes B (13),
 * which leaves a single-object view of A and a tombstone for B. Then the link drops, and it lists again. The
 * corrections replace A with version 12 and remove B. Had the update been answered in protobuf, A could not be put
 * into a JSON list. That is a conflict, and this client gets a 503 instead of the old A.
 */
import {
  keyMatches,
  keyOf,
  matcherFor,
  nameIn,
  type Query,
  type RawObject,
  type Representation,
  remainder,
} from "../../kube/index.js";
import type { Changes } from "../views/objects.js";
import type { View } from "../views/view.js";
import { impliedTombstone, type LoadedView } from "./loaded-view.js";

export interface Corrections {
  changes: Changes;
  /** Views that know of a newer state which this list cannot show: it is in another representation, or was not seen. */
  conflicts: View[];
  /** The views that the changes come from. */
  sources: Set<View>;
}

/** Whether `other` could know something that `base` does not. */
export function mayCorrect(other: View, base: View): boolean {
  const { checkpoint, tombstone } = other.record;
  return other !== base && (checkpoint > base.record.checkpoint || tombstone !== undefined);
}

/** What the other views know about one object. */
interface Evidence {
  /** States that are newer than the list's checkpoint. */
  newer: { item: RawObject; view: View }[];
  /** Views that could hold the object, and lack it. */
  lacking: View[];
}

interface ListedObjects {
  get(key: string): RawObject | undefined;
  all(): Iterable<RawObject>;
}

/** `held` gives the objects of `base` that are in `query`. */
export function findCorrections(base: View, query: Query, held: ListedObjects, loadedViews: LoadedView[]): Corrections {
  const result: Corrections = { changes: new Map(), conflicts: [], sources: new Set() };
  for (const [key, evidence] of collectEvidence(base.record.checkpoint, query, held, loadedViews)) {
    const listed = held.get(key);
    const { item, source, conflicts } = newestState(base.record.representation, query, listed, evidence);
    result.conflicts.push(...conflicts);
    if (!source || item === listed) continue;
    result.changes.set(key, item);
    result.sources.add(source);
  }
  return result;
}

function collectEvidence(
  checkpoint: number,
  query: Query,
  held: ListedObjects,
  loadedViews: LoadedView[],
): Map<string, Evidence> {
  const evidence = new Map<string, Evidence>();
  const evidenceFor = (key: string): Evidence => {
    const found = evidence.get(key) ?? { newer: [], lacking: [] };
    evidence.set(key, found);
    return found;
  };
  const unlisted = new Map<string, RawObject>();
  for (const { view, objects } of loadedViews) {
    for (const item of objects.sorted()) {
      if (item.version <= checkpoint || !keyMatches(query, item)) continue;
      evidenceFor(keyOf(item)).newer.push({ item, view });
      if (!held.get(keyOf(item))) unlisted.set(keyOf(item), item);
    }
  }
  for (const { view, objects } of loadedViews) {
    const other = view.record.spec.query;
    const name = nameIn(other);
    // Most views hold one object, and there may be a thousand of them, so they must not each scan the list.
    const only = name !== undefined && other.namespace ? keyOf({ ...other, name }) : undefined;
    for (const item of only ? [held.get(only) ?? unlisted.get(only)] : [...held.all(), ...unlisted.values()])
      if (item && keyMatches(other, item) && !objects.get(keyOf(item))) evidenceFor(keyOf(item)).lacking.push(view);
  }
  return evidence;
}

/** The newest state of one object that a list in `representation` can show, and the view that it comes from. */
function newestState(
  representation: Representation,
  query: Query,
  listed: RawObject | undefined,
  { newer, lacking }: Evidence,
): { item: RawObject | undefined; source?: View | undefined; conflicts: View[] } {
  const fits = ({ record }: View): boolean =>
    record.representation === representation && record.spec.query.version === query.version;
  const isIn = (item: RawObject, { record }: View): boolean | undefined =>
    remainder(query, record.spec.query) ? true : matcherFor(query, record.representation)?.(item);
  const usable = newer
    .sort((a, b) => b.item.version - a.item.version)
    .find(({ item, view }) => isIn(item, view) === false || (isIn(item, view) && fits(view)));
  const conflicts = newer
    .filter(({ item }) => item.version > (usable?.item.version ?? 0))
    .filter(
      ({ item, view }) =>
        !lacking.some(({ record }) => impliedTombstone(item, view.record.representation, record) === "gone"),
    )
    .map(({ view }) => view);
  const item = usable ? (isIn(usable.item, usable.view) ? usable.item : undefined) : listed;
  if (!item) return { item, source: usable?.view, conflicts };

  const contradicting = lacking.filter(({ record }) => impliedTombstone(item, representation, record));
  const remover = contradicting.find(
    ({ record }) =>
      impliedTombstone(item, representation, record) === "gone" ||
      (!record.spec.single && remainder(record.spec.query, query)),
  );
  if (remover) return { item: undefined, source: remover, conflicts };
  return { item, source: usable?.view, conflicts: [...conflicts, ...contradicting] };
}
