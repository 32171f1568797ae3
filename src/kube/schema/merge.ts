/** Applies a JSON merge patch to protobuf, by the schema. What the patch does not name keeps its bytes. */
import { WireError } from "../codec/codec.js";
import type { JsonObject } from "../codec/json-text.js";
import { field, fieldsOf, integerField, valueAt, valueIn, type WireField } from "../codec/protobuf-wire.js";
import { KINDS, MESSAGES } from "./messages.js";

/** Is told of each member that the schema does not have. Such a member is left out. */
type OnUnknown = (path: string, value: unknown) => void;

interface FieldSchema {
  number: number;
  name: string;
  shape: string;
  type: string;
}

const EMPTY: Buffer = Buffer.alloc(0);
const QUANTITY = /^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$/;
const RFC_3339 = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/;
/** The API server takes a `MicroTime` with exactly this many digits after the point. */
const MICRO_DIGITS = 6;

/** Each gives the encoded field, or a false value if the JSON has the wrong type. */
const WRITERS: Record<string, (number: number, value: unknown) => Buffer | false> = {
  string: (number, value) => typeof value === "string" && field(number, value),
  bytes: (number, value) => typeof value === "string" && field(number, Buffer.from(value, "base64")),
  bool: (number, value) => typeof value === "boolean" && integerField(number, Number(value)),
  int: (number, value) => (Number.isInteger(value) || typeof value === "bigint") && integerField(number, Number(value)),
  Time: (number, value) => {
    const ms = parseTime(value);
    return !Number.isNaN(ms) && field(number, integerField(1, Math.floor(ms / 1000)), integerField(2, 0));
  },
  MicroTime: (number, value) => {
    const micros = typeof value === "string" ? RFC_3339.exec(value)?.[1]?.slice(1) : undefined;
    const ms = micros?.length === MICRO_DIGITS ? parseTime(value) : Number.NaN;
    const seconds = Math.floor(ms / 1000);
    return !Number.isNaN(ms) && field(number, integerField(1, seconds), integerField(2, Number(micros) * 1000));
  },
  Quantity: (number, value) =>
    typeof value !== "object" && QUANTITY.test(String(value)) && field(number, field(1, String(value))),
  IntOrString: (number, value) =>
    typeof value === "string"
      ? field(number, integerField(1, 1), field(3, value))
      : Number.isInteger(value) && field(number, integerField(1, 0), integerField(2, Number(value))),
  FieldsV1: (number, value) => field(number, field(1, JSON.stringify(value))),
};

const parsedSchemas = new Map<string, FieldSchema[]>();

/**
 * With an empty `raw`, this converts a whole object from JSON. Throws a `WireError` that names the first member with
 * the wrong type.
 */
export function mergeIntoProtobuf(
  { apiVersion, kind }: { apiVersion: string; kind: string },
  raw: Buffer,
  patch: JsonObject,
  onUnknown: OnUnknown = () => {},
): Buffer {
  const { apiVersion: _, kind: __, ...members } = patch;
  return mergeMessage(KINDS[`${apiVersion} ${kind}`] ?? "", raw, members, "", onUnknown);
}

function mergeMessage(type: string, raw: Buffer, patch: unknown, path: string, onUnknown: OnUnknown): Buffer {
  const members = objectAt(path, patch);
  const unknown = new Set(Object.keys(members));
  const mergeFields = (message: string, bytes: Buffer): Buffer => {
    const held = fieldsOf(bytes);
    const encoded = new Map<number, Buffer>();
    for (const schema of schemaOf(message)) {
      const { number, name, shape } = schema;
      const own = held.filter((each) => each.number === number);
      if (shape === "inline") encoded.set(number, field(number, mergeFields(schema.type, valueIn(own, number))));
      else if (unknown.delete(name))
        encoded.set(number, mergeField(schema, own, members[name], `${path}.${name}`, onUnknown));
      // Go always writes such a message, so equal objects come out equal.
      else if (own.length === 0 && shape === "always" && schema.type in MESSAGES)
        encoded.set(number, mergeField(schema, [], {}, path, onUnknown));
    }
    const kept = held.filter(({ number }) => !encoded.has(number)).map(({ number, whole }) => [number, whole] as const);
    return Buffer.concat([...kept, ...encoded].sort(([a], [b]) => a - b).map(([, whole]) => whole));
  };
  const merged = mergeFields(type, raw);
  for (const name of unknown) onUnknown(`${path}.${name}`, members[name]);
  return merged;
}

function mergeField(
  schema: FieldSchema,
  held: WireField[],
  value: unknown,
  path: string,
  onUnknown: OnUnknown,
): Buffer {
  const { number, shape, type } = schema;
  const write = (as: number, one: unknown, at: string, old = EMPTY): Buffer => {
    const writer = WRITERS[type];
    return (writer ? writer(as, one) : field(as, mergeMessage(type, old, one, at, onUnknown))) || wrongType(at, type);
  };
  if (value === null || value === undefined)
    return shape === "always" && type in MESSAGES ? write(number, {}, path) : EMPTY;
  if (shape === "list") {
    const items = Array.isArray(value) ? value : wrongType(path, "list");
    return Buffer.concat(items.map((item, index) => write(number, item, `${path}[${index}]`)));
  }
  if (shape !== "map") return write(number, value, path, valueIn(held, number));
  const entries = new Map(held.map((entry) => [valueAt(entry.value, 1).toString(), entry.whole]));
  for (const [key, one] of Object.entries(objectAt(path, value)))
    entries.set(key, one === null ? EMPTY : field(number, field(1, key), write(2, one, `${path}.${key}`)));
  return Buffer.concat([...entries].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, whole]) => whole));
}

function schemaOf(message: string): FieldSchema[] {
  const parsed =
    parsedSchemas.get(message) ??
    (MESSAGES[message]?.match(/\S+/g) ?? []).map((text) => {
      const [number, name = "", shape = "", type = ""] = text.split(":");
      return { number: Number(number), name, shape, type };
    });
  parsedSchemas.set(message, parsed);
  return parsed;
}

/** NaN unless the value is a time. `Date` alone would take 30 February for a day in March. */
function parseTime(value: unknown): number {
  if (typeof value !== "string" || !RFC_3339.test(value)) return Number.NaN;
  const asWritten = value.slice(0, "2000-01-01T00:00:00".length);
  return new Date(`${asWritten}Z`).toJSON()?.startsWith(asWritten) ? Date.parse(value) : Number.NaN;
}

function objectAt(path: string, value: unknown): JsonObject {
  const isObject = typeof value === "object" && value !== null && !Array.isArray(value);
  return isObject ? (value as JsonObject) : wrongType(path, "object");
}

function wrongType(path: string, type: string): never {
  throw new WireError(`${path.slice(1, 200)} must be of type ${type}`);
}
