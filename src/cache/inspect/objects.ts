/** The objects in a snapshot, as JSON for people. */
import { parse } from "yaml";
import {
  asObject,
  encodingOf,
  isTable,
  type JsonObject,
  keyMatches,
  keyOf,
  kindOfBareItems,
  openEnvelope,
  type RawObject,
  type Representation,
  readableObject,
} from "../../kube/index.js";
import { impliedTombstone } from "../consistency/loaded-view.js";
import type { ViewRecord } from "../views/view-record.js";
import type { Selection } from "./selection.js";
import type { StoredView } from "./snapshot.js";

export interface StoredObject {
  item: RawObject;
  record: ViewRecord;
}

/** Of two views with the same version of an object, the one whose representation comes first here is used. */
const BY_DETAIL: Representation[] = [
  "json",
  "table-objects",
  "protobuf",
  "metadata-json",
  "metadata-protobuf",
  "table",
];

/** The newest state of each selected object, unless a view shows that it was deleted since. */
export async function newestObjects(
  views: StoredView[],
  { namespace, name }: Selection,
  onDamage: (view: StoredView, error: unknown) => void,
): Promise<StoredObject[]> {
  const newest = new Map<string, StoredObject>();
  const loadedViews: { record: ViewRecord; keys: Set<string> }[] = [];
  for (const view of views.toSorted(
    (a, b) => BY_DETAIL.indexOf(a.record.representation) - BY_DETAIL.indexOf(b.record.representation),
  )) {
    const { record } = view;
    const items = await view.items().catch((error) => onDamage(view, error));
    if (!items) continue;
    loadedViews.push({ record, keys: new Set(items.keys()) });
    for (const [key, item] of items) {
      const isWanted = (!namespace || item.namespace === namespace) && (!name || item.name === name);
      if (isWanted && item.version > (newest.get(key)?.item.version ?? -1)) newest.set(key, { item, record });
    }
  }
  const isGone = ({ item, record: { representation } }: StoredObject): boolean =>
    loadedViews.some(
      ({ record, keys }) =>
        !keys.has(keyOf(item)) &&
        keyMatches(record.spec.query, item) &&
        impliedTombstone(item, representation, record) === "gone",
    );
  return [...newest]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([, held]) => held)
    .filter((held) => !isGone(held));
}

export function kindOf({ listEnvelope, spec }: ViewRecord): string {
  return listEnvelope.itemKind ?? (spec.single ? listEnvelope.kind : (kindOfBareItems(listEnvelope.kind) ?? ""));
}

/** Integers past 2^53 are `bigint`. */
export function readable({ item, record }: StoredObject): JsonObject {
  const { representation, listEnvelope } = record;
  if (encodingOf(representation) === "protobuf")
    return readableObject(listEnvelope.apiVersion, kindOf(record), item.raw);
  const object = parseExactly(item.raw);
  return isTable(representation)
    ? asObject(object.object)
    : { apiVersion: listEnvelope.apiVersion, kind: kindOf(record), ...object };
}

/** Decodes a response that was stored whole, in JSON or protobuf. */
export function readableResponse(body: Buffer): JsonObject {
  if (body.toString("latin1", 0, 1) === "{") return parseExactly(body);
  const { apiVersion, kind, raw } = openEnvelope(body);
  return readableObject(apiVersion, kind, raw);
}

/** If any integer is past 2^53, all are `bigint`. */
export function parseExactly(json: Buffer): JsonObject {
  const text = json.toString();
  return asObject(
    /[:,[]\s*-?\d{16}/.test(text) ? parse(text, { schema: "json", intAsBigInt: true }) : JSON.parse(text),
  );
}
