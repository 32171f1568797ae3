/**
 * A view is true of its checkpoint, but its reader may since have been given newer objects: by a write, a GET or
 * another list. These are laid over the list, so that the reader never goes back in time.
 */
import {
  keyOf,
  matcherFor,
  nameIn,
  placeFits,
  type Query,
  type RawObject,
  type Representation,
  remainder,
} from "../../kube/index.js";
import type { Changes } from "../persistence/view-disk.js";
import type { View } from "../views/view.js";
import { type LoadedView, verdictOn } from "./loaded-view.js";

export interface Corrections {
  changes: Changes;
  /** Views that know of a newer state which cannot be put into this list, as it is in another form or unseen. */
  conflicts: View[];
  /** The views that the changes come from. */
  sources: Set<View>;
}

/** Whether `other` could know something that `base` does not. */
export function mayCorrect(other: View, base: View): boolean {
  const { checkpoint, tombstone } = other.record;
  return other !== base && (checkpoint > base.record.checkpoint || tombstone !== undefined);
}

/** What the other views say of one name. */
interface Evidence {
  /** States from beyond the list's checkpoint. */
  newer: { item: RawObject; view: View }[];
  /** Views that have room for it, and lack it. */
  lacking: View[];
}

interface Held {
  get(key: string): RawObject | undefined;
  all(): Iterable<RawObject>;
}

/** `held` gives the objects of `base` that are in `query`. */
export function correct(base: View, query: Query, held: Held, loadedViews: LoadedView[]): Corrections {
  const result: Corrections = { changes: new Map(), conflicts: [], sources: new Set() };
  for (const [key, evidence] of gather(base.record.checkpoint, query, held, loadedViews)) {
    const listed = held.get(key);
    const { item, source, conflicts } = weigh(base.record.representation, query, listed, evidence);
    result.conflicts.push(...conflicts);
    if (!source || item === listed) continue;
    result.changes.set(key, item);
    result.sources.add(source);
  }
  return result;
}

function gather(checkpoint: number, query: Query, held: Held, loadedViews: LoadedView[]): Map<string, Evidence> {
  const evidence = new Map<string, Evidence>();
  const on = (key: string): Evidence => {
    const found = evidence.get(key) ?? { newer: [], lacking: [] };
    evidence.set(key, found);
    return found;
  };
  const unlisted = new Map<string, RawObject>();
  for (const { view, objects } of loadedViews) {
    for (const item of objects.sorted()) {
      if (item.version <= checkpoint || !placeFits(query, item)) continue;
      on(keyOf(item)).newer.push({ item, view });
      if (!held.get(keyOf(item))) unlisted.set(keyOf(item), item);
    }
  }
  for (const { view, objects } of loadedViews) {
    const other = view.record.spec.query;
    const name = nameIn(other);
    // Most witnesses are about one object, and there may be a thousand of them.
    const only = name !== undefined && other.namespace ? keyOf({ ...other, name }) : undefined;
    for (const item of only ? [held.get(only) ?? unlisted.get(only)] : [...held.all(), ...unlisted.values()])
      if (item && placeFits(other, item) && !objects.get(keyOf(item))) on(keyOf(item)).lacking.push(view);
  }
  return evidence;
}

/** The newest state of one name that a list in `representation` can show, and the view that it comes from. */
function weigh(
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
      ({ item, view }) => !lacking.some(({ record }) => verdictOn(item, view.record.representation, record) === "gone"),
    )
    .map(({ view }) => view);
  const item = usable ? (isIn(usable.item, usable.view) ? usable.item : undefined) : listed;
  if (!item) return { item, source: usable?.view, conflicts };

  const doubting = lacking.filter(({ record }) => verdictOn(item, representation, record));
  const remover = doubting.find(
    ({ record }) =>
      verdictOn(item, representation, record) === "gone" ||
      (!record.spec.single && remainder(record.spec.query, query)),
  );
  if (remover) return { item: undefined, source: remover, conflicts };
  return { item, source: usable?.view, conflicts: [...conflicts, ...doubting] };
}
