/** The objects in a snapshot, as JSON for people. */
import { parse } from "yaml";
import { type Item, keyOf, kindOfBareItems, encodingOf, type Form, isTable, asObject, type JsonObject, placeFits, openEnvelope, readableObject } from "../../kube/index.js";
import type { ViewRecord } from "../views/view-record.js";
import { verdictOn } from "../consistency/loaded-view.js";
import type { Selection } from "./selection.js";
import type { HeldView } from "./snapshot.js";

export interface HeldObject {
  item: Item;
  record: ViewRecord;
}

/** Of two views with the same version of an object, the one that tells more. */
const BY_DETAIL: Form[] = ["json", "table-objects", "protobuf", "metadata-json", "metadata-protobuf", "table"];

/** The newest state of each selected object, unless a view shows that it was deleted since. */
export async function newestObjects(
  views: HeldView[],
  { namespace, name }: Selection,
  onDamage: (view: HeldView, error: unknown) => void,
): Promise<HeldObject[]> {
  const newest = new Map<string, HeldObject>();
  const witnesses: { record: ViewRecord; keys: Set<string> }[] = [];
  for (const view of views.toSorted((a, b) => BY_DETAIL.indexOf(a.record.form) - BY_DETAIL.indexOf(b.record.form))) {
    const { record } = view;
    const items = await view.items().catch((error) => onDamage(view, error));
    if (!items) continue;
    witnesses.push({ record, keys: new Set(items.keys()) });
    for (const [key, item] of items) {
      const isWanted = (!namespace || item.namespace === namespace) && (!name || item.name === name);
      if (isWanted && item.version > (newest.get(key)?.item.version ?? -1)) newest.set(key, { item, record });
    }
  }
  const isGone = ({ item, record: { form } }: HeldObject): boolean =>
    witnesses.some(
      ({ record, keys }) =>
        !keys.has(keyOf(item)) && placeFits(record.spec.query, item) && verdictOn(item, form, record) === "gone",
    );
  return [...newest]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([, held]) => held)
    .filter((held) => !isGone(held));
}

export function kindOf({ shell, spec }: ViewRecord): string {
  return shell.itemKind ?? (spec.single ? shell.kind : (kindOfBareItems(shell.kind) ?? ""));
}

/** Integers past 2^53 are `bigint`. */
export function readable({ item, record }: HeldObject): JsonObject {
  const { form, shell } = record;
  if (encodingOf(form) === "protobuf") return readableObject(shell.apiVersion, kindOf(record), item.raw);
  const object = parseExactly(item.raw);
  return isTable(form) ? asObject(object.object) : { apiVersion: shell.apiVersion, kind: kindOf(record), ...object };
}

/** For an answer that was kept whole, in JSON or protobuf. */
export function readableAnswer(body: Buffer): JsonObject {
  if (body.toString("latin1", 0, 1) === "{") return parseExactly(body);
  const { apiVersion, kind, raw } = openEnvelope(body);
  return readableObject(apiVersion, kind, raw);
}

function parseExactly(json: Buffer): JsonObject {
  const text = json.toString();
  return asObject(
    /[:,[]\s*-?\d{16}/.test(text) ? parse(text, { schema: "json", intAsBigInt: true }) : JSON.parse(text),
  );
}
