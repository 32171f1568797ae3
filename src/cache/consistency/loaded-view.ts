/** What one view knows about an object that another view holds. Versions alone decide, never clocks. */
import { type Item, type Form, matcherFor, selectsByPlace } from "../../kube/index.js";
import type { Objects } from "../views/objects.js";
import type { View } from "../views/view.js";
import type { Absence, ViewRecord } from "../views/view-record.js";

export interface Witness {
  view: View;
  objects: Objects;
}

/** Those of `views` that can be read. */
export async function summon(views: View[]): Promise<Witness[]> {
  const witnesses: Witness[] = [];
  for (const view of views) {
    const objects = await view.read();
    if (objects) witnesses.push({ view, objects });
  }
  return witnesses.filter(({ view }) => view.isKnown);
}

/** Whether what this view lacks, within its namespace and name, does not exist. */
export function provesAbsence({ spec, absence }: ViewRecord): boolean {
  return spec.single ? absence?.is === "gone" : selectsByPlace(spec.query);
}

/** What a view that has room for `item`, but lacks it, says of that version of it. */
export function verdictOn(item: Item, form: Form, record: ViewRecord): Absence["is"] | undefined {
  const { spec, absence, checkpoint } = record;
  if (absence?.uid) return absence.uid === item.uid || item.version <= checkpoint ? absence.is : undefined;
  if (item.version > checkpoint || (spec.single && !absence)) return undefined;
  if (provesAbsence(record)) return "gone";
  return absence || matcherFor(spec.query, form)?.(item) ? "changed" : undefined;
}
