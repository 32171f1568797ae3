/** Reads and edits the node's own objects, in JSON and protobuf. */
import { isDeepStrictEqual } from "node:util";
import mergePatch from "tiny-merge-patch";
import {
  apiVersionOf,
  asObject,
  asString,
  type Editable,
  type Encoding,
  editable,
  editItem,
  editMetadata,
  encodingOf,
  field,
  type JsonObject,
  loadSchema,
  METADATA,
  OBJECT,
  parseObject,
  type RawObject,
  type Representation,
  type ResourceType,
  type Schema,
} from "../../kube/index.js";
import { TYPES } from "../../node/index.js";
import type { Edits, Place } from "../journal/changes.js";

export interface Kind {
  type: ResourceType;
  apiVersion: string;
  kind: string;
}

const kindOf = (kind: keyof typeof TYPES): Kind => ({ type: TYPES[kind], apiVersion: apiVersionOf(TYPES[kind]), kind });

export const KINDS: Record<Place["resource"], Kind> = {
  nodes: kindOf("Node"),
  csinodes: kindOf("CSINode"),
  pods: kindOf("Pod"),
};

let loaded: Schema | undefined;

/** Must resolve before protobuf is converted or patched. A hub that never writes offline does not load the schema. */
export async function prepareSchema(): Promise<void> {
  loaded ??= await loadSchema();
}

export function schema(): Schema {
  if (!loaded) throw new Error("the schema is not loaded");
  return loaded;
}

/** From protobuf, a field that is newer than the schema is named `#NUMBER`. */
export function jsonOf({ apiVersion, kind }: Kind, raw: Buffer, encoding: Encoding): JsonObject {
  if (encoding === "json") return { kind, apiVersion, ...parseObject(raw) };
  // The copy has ordinary prototypes, as parsed JSON has.
  return structuredClone(schema().readableObject(apiVersion, kind, raw));
}

/** The object in the other encoding. Fields that are newer than the schema are left out. */
export function converted(kind: Kind, item: RawObject, from: Encoding): RawObject {
  const object = jsonOf(kind, item.raw, from);
  const raw =
    from === "json"
      ? schema().mergeIntoProtobuf(kind, Buffer.alloc(0), object)
      : Buffer.from(JSON.stringify(object, (key, value) => (/^#\d+$/.test(key) ? undefined : value)));
  return { ...item, raw, bare: false };
}

/** A CSINode's drivers, by name. */
export function driversOf(csiNode: JsonObject): Record<string, JsonObject> {
  const { drivers } = asObject(csiNode.spec);
  return Object.fromEntries((Array.isArray(drivers) ? drivers : []).map((driver) => [asString(driver?.name), driver]));
}

/** Returns the same `item` if the edits change nothing. */
export function withEdits(item: RawObject, representation: Representation, edits: Edits): RawObject {
  const edited = editMetadata(item, representation, (metadata) =>
    withMetadata(metadata, encodingOf(representation), edits),
  );
  if (Object.keys(edits.drivers).length === 0) return edited;
  return withPatch(KINDS.csinodes, edited, representation, "spec", (csiNode) => ({
    drivers: Object.values({ ...driversOf(csiNode), ...edits.drivers }).filter((driver) => driver !== null),
  }));
}

export function withMetadata(metadata: Editable, encoding: Encoding, edits: Omit<Edits, "drivers">): Editable {
  return (["labels", "annotations"] as const).reduce((edited, part) => {
    const wanted = Object.entries(edits[part]);
    const held = wanted.length > 0 ? edited.stringMap(METADATA[part]) : new Map<string, string>();
    if (wanted.every(([key, value]) => (held.get(key) ?? null) === value)) return edited;
    // The map is written once, because `setEntry` for each of many keys would take quadratic time.
    const entries = [...new Map([...held, ...wanted])].filter((entry): entry is [string, string] => entry[1] !== null);
    if (entries.length === 0) return edited.remove(METADATA[part]);
    if (encoding === "json") return edited.set(METADATA[part], jsonMessage(Object.fromEntries(entries)));
    const messages = entries.map(([key, value]) => editable(Buffer.concat([field(1, key), field(2, value)]), encoding));
    return edited.setList(METADATA[part], messages);
  }, metadata);
}

/** Applies a JSON merge patch to the spec or status. `patchFor` gets the whole object. */
export function withPatch(
  kind: Kind,
  item: RawObject,
  representation: Representation,
  part: "spec" | "status",
  patchFor: (object: JsonObject) => JsonObject,
): RawObject {
  const encoding = encodingOf(representation);
  return editItem(item, representation, (object) => {
    const json = jsonOf(kind, object.raw, encoding);
    const patch = patchFor(json);
    const patched = mergePatch(json[part], patch);
    if (isDeepStrictEqual(patched, json[part])) return object;
    if (encoding === "json") return object.set(OBJECT[part], jsonMessage(patched));
    return editable(schema().mergeIntoProtobuf(kind, object.raw, { [part]: patch }), encoding);
  });
}

function jsonMessage(value: unknown): Editable {
  return editable(Buffer.from(JSON.stringify(value)), "json");
}
