/** What one view knows about an object that another view holds. Versions alone decide, never clocks. */
import { matcherFor, type RawObject, type Representation, selectsByPlace } from "../../kube/index.js";
import type { Objects } from "../views/objects.js";
import type { View } from "../views/view.js";
import type { Tombstone, ViewRecord } from "../views/view-record.js";

export interface LoadedView {
  view: View;
  objects: Objects;
}

/** Those of `views` that can be read. */
export async function loadViews(views: View[]): Promise<LoadedView[]> {
  const loadedViews: LoadedView[] = [];
  for (const view of views) {
    const objects = await view.read();
    if (objects) loadedViews.push({ view, objects });
  }
  return loadedViews.filter(({ view }) => view.isKnown);
}

/** Whether what this view lacks, within its namespace and name, does not exist. */
export function provesAbsence({ spec, tombstone }: ViewRecord): boolean {
  return spec.single ? tombstone?.kind === "gone" : selectsByPlace(spec.query);
}

/** What a view that has room for `item`, but lacks it, says of that version of it. */
export function verdictOn(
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
