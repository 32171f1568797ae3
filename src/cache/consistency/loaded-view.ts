/** What a view proves about an object that it lacks. Only resourceVersions decide this, never clocks. */
import { matcherFor, type RawObject, type Representation, selectsByKey } from "../../kube/index.js";
import type { Objects } from "../views/objects.js";
import type { View } from "../views/view.js";
import type { Tombstone, ViewRecord } from "../views/view-record.js";

export interface LoadedView {
  view: View;
  objects: Objects;
}

/** Loads the views' objects, and leaves out the views that cannot be read. */
export async function loadViews(views: View[]): Promise<LoadedView[]> {
  const loadedViews: LoadedView[] = [];
  for (const view of views) {
    const objects = await view.read();
    if (objects) loadedViews.push({ view, objects });
  }
  return loadedViews.filter(({ view }) => view.isKnown);
}

/** Whether an object that is missing from this view, and fits its namespace and name, does not exist. */
export function provesAbsence({ spec, tombstone }: ViewRecord): boolean {
  return spec.single ? tombstone?.kind === "gone" : selectsByKey(spec.query);
}

/** For a view that could hold `item` but lacks it: whether that proves this version of it to be gone or changed. */
export function impliedTombstone(
  item: RawObject,
  representation: Representation,
  record: ViewRecord,
): Tombstone["kind"] | undefined {
  const { spec, tombstone, checkpoint } = record;
  if (tombstone?.uid) return tombstone.uid === item.uid || item.version <= checkpoint ? tombstone.kind : undefined;
  if (item.version > checkpoint || (spec.single && !tombstone)) return undefined;
  if (provesAbsence(record)) return "gone";
  return tombstone || matcherFor(spec.query, representation)?.(item) ? "changed" : undefined;
}
