/**
 * A view is true of its checkpoint, but its reader may since have been given newer objects: by a write, a GET or
 * another list. These are laid over the list, so that the reader never goes back in time.
 */
import { type Item, keyOf } from "../kube/codec.js";
import { matcherFor, placeFits } from "../kube/matching.js";
import { nameIn, type Query, remainder } from "../kube/query.js";
import type { View } from "./view.js";
import type { Changes } from "./view-disk.js";
import { verdictOn, type Witness } from "./witness.js";

export interface Corrections {
  changes: Changes;
  /** Views that know of a newer state which cannot be put into this list, as it is in another form or unseen. */
  conflicts: View[];
}

/** Whether `other` could know something that `base` does not. */
export function mayCorrect(other: View, base: View): boolean {
  const { checkpoint, absence } = other.record;
  return other !== base && (checkpoint > base.record.checkpoint || absence !== undefined);
}

/** `held` gives the objects of `base` that are in `query`. */
export function correct(
  base: View,
  query: Query,
  held: { get(key: string): Item | undefined; all(): Iterable<Item> },
  witnesses: Witness[],
): Corrections {
  const { checkpoint, form } = base.record;
  const newer = new Map<string, { item: Item; view: View }[]>();
  for (const { view, objects } of witnesses) {
    for (const item of objects.sorted()) {
      if (item.version <= checkpoint || !placeFits(query, item)) continue;
      newer.set(keyOf(item), [...(newer.get(keyOf(item)) ?? []), { item, view }]);
    }
  }

  const changes: Changes = new Map();
  const unplaced = new Map<string, { item: Item; view: View }[]>();
  for (const [key, sightings] of newer) {
    const settled = sightings
      .sort((a, b) => b.item.version - a.item.version)
      .find(({ item, view }) => {
        const inQuery = remainder(query, view.record.spec.query) ? true : matcherFor(query, view.record.form)?.(item);
        const sameForm = view.record.form === form && view.record.spec.query.version === query.version;
        if (inQuery === undefined || (inQuery && !sameForm)) return false;
        if (inQuery || held.get(key)) changes.set(key, inQuery ? item : undefined);
        return true;
      });
    unplaced.set(
      key,
      sightings.filter(({ item }) => item.version > (settled?.item.version ?? 0)),
    );
  }

  const doubted = new Map<string, View[]>();
  for (const { view, objects } of witnesses) {
    const other = view.record.spec.query;
    const lacks = (item: Item): boolean => placeFits(other, item) && !objects.get(keyOf(item));
    const name = nameIn(other);
    const suspects = name !== undefined && other.namespace ? [held.get(keyOf({ ...other, name }))] : held.all();
    for (const old of [...suspects, ...changes.values()]) {
      const item = old && (changes.has(keyOf(old)) ? changes.get(keyOf(old)) : old);
      const verdict = item && lacks(item) && verdictOn(item, form, view.record);
      if (!verdict) continue;
      const key = keyOf(item);
      const leftThisQueryToo = !view.record.spec.single && remainder(other, query) !== undefined;
      if (verdict === "gone" || leftThisQueryToo) changes.set(key, undefined);
      else doubted.set(key, [...(doubted.get(key) ?? []), view]);
    }
    for (const [key, sightings] of unplaced) {
      const isGone = (sighting: { item: Item; view: View }): boolean =>
        lacks(sighting.item) && verdictOn(sighting.item, sighting.view.record.form, view.record) === "gone";
      unplaced.set(
        key,
        sightings.filter((sighting) => !isGone(sighting)),
      );
    }
  }

  const removed = (key: string): boolean => changes.has(key) && !changes.get(key);
  const conflicts = [...unplaced.values()].flat().map(({ view }) => view);
  for (const [key, views] of doubted) if (!removed(key)) conflicts.push(...views);
  for (const key of changes.keys()) if (removed(key) && !held.get(key)) changes.delete(key);
  return { changes, conflicts };
}
