/**
 * Converts protobuf to JSON, for people and for applying offline writes. The result never answers a read on the hub's
 * main ports, because a field that is newer than the schema has no name here.
 */
import { isUtf8 } from "node:buffer";
import type { JsonObject } from "../codec/json-text.js";
import { fieldsOf, valueAt, valueIn, type WireField } from "../codec/protobuf-wire.js";
import { KINDS, MESSAGES } from "./messages.js";

/** The schema for an unknown kind. Every object has its metadata in field 1. */
const ANY_OBJECT = "1:metadata:always:meta.ObjectMeta";
const [VARINT, DELIMITED] = [0, 2];
/** The bytes of an unknown field can look like messages nested to any depth. */
const MAX_GUESS_DEPTH = 12;

const READERS: Record<string, (value: Buffer) => unknown> = {
  string: (value) => value.toString(),
  bytes: (value) => value.toString("base64"),
  bool: (value) => value[0] === 1,
  int: integerOf,
  Time: (value) => timeOf(value, 0),
  MicroTime: (value) => timeOf(value, 6),
  Quantity: (value) => valueAt(value, 1).toString(),
  IntOrString: (value) =>
    integerOf(valueAt(value, 1)) === 1 ? valueAt(value, 3).toString() : integerOf(valueAt(value, 2)),
  FieldsV1: (value) => JSON.parse(valueAt(value, 1).toString() || "{}"),
};

/** An unknown field shows as `#NUMBER`, and integers past 2^53 are `bigint`. Throws a `WireError` if `raw` is not protobuf. */
export function readableObject(apiVersion: string, kind: string, raw: Buffer): JsonObject {
  return { apiVersion, kind, ...readMessage(MESSAGES[KINDS[`${apiVersion} ${kind}`] ?? ""] ?? ANY_OBJECT, raw) };
}

/** The JSON that the API server gives for the same object, but for fields that are newer than the schema. */
export function servedObject(apiVersion: string, kind: string, raw: Buffer): JsonObject {
  return { kind, apiVersion, ...readMessage(MESSAGES[KINDS[`${apiVersion} ${kind}`] ?? ""] ?? ANY_OBJECT, raw, true) };
}

const fieldsOfSchema = new Map<string, Map<number, string[]>>();

function readMessage(schema: string, raw: Buffer, isServed = false): JsonObject {
  const known =
    fieldsOfSchema.get(schema) ??
    new Map(schema.split(" ").map((field) => [Number.parseInt(field, 10), field.split(":")]));
  fieldsOfSchema.set(schema, known);
  const object: JsonObject = {};
  const unknown: WireField[] = [];
  for (const field of fieldsOf(raw)) {
    const [, name, shape, type = "", kept] = known.get(field.number) ?? [];
    const read = READERS[type] ?? ((value: Buffer) => readMessage(MESSAGES[type] ?? "", value, isServed));
    if (name === undefined) unknown.push(field);
    else if (shape === "inline") Object.assign(object, read(field.value));
    else if (shape === "list") {
      object[name] ??= [];
      (object[name] as unknown[]).push(read(field.value));
    } else if (shape === "map") {
      // The map has no prototype, because users choose its keys.
      object[name] ??= Object.create(null);
      (object[name] as JsonObject)[valueAt(field.value, 1).toString()] = read(valueAt(field.value, 2));
    } else {
      const value = read(field.value);
      // Go writes a field that is not optional even if it is unset, so its zero value is left out.
      if (value || shape === "optional" || (isServed && kept)) object[name] = value;
    }
  }
  if (!isServed) return { ...object, ...byNumber(unknown, 0) };
  for (const [, name = "", shape, , kept] of known.values()) if (kept && shape !== "always") object[name] ??= null;
  return object;
}

function byNumber(fields: WireField[], depth: number): JsonObject {
  const values = new Map<string, unknown[]>();
  for (const field of fields) {
    const name = `#${field.number}`;
    const all = values.get(name) ?? [];
    all.push(guess(field, depth));
    values.set(name, all);
  }
  return Object.fromEntries([...values].map(([name, all]) => [name, all.length > 1 ? all : all[0]]));
}

/** Without a schema, text and messages can be told apart only by their bytes. */
function guess({ whole, value }: WireField, depth: number): unknown {
  const wireType = (whole[0] ?? 0) & 7;
  if (wireType === VARINT) return integerOf(value);
  if (wireType === DELIMITED && isUtf8(value) && !/^\n|[^\P{Cc}\n\t]/u.test(value.toString())) return value.toString();
  try {
    if (wireType === DELIMITED && depth < MAX_GUESS_DEPTH) return byNumber(fieldsOf(value), depth + 1);
  } catch {
    // The value is not a message, so it is shown as bytes.
  }
  return `base64:${value.toString("base64")}`;
}

function integerOf(varint: Buffer): number | bigint {
  const exact = BigInt.asIntN(
    64,
    varint.reduceRight((sum, byte) => (sum << 7n) | BigInt(byte & 0x7f), 0n),
  );
  return Number.isSafeInteger(Number(exact)) ? Number(exact) : exact;
}

function timeOf(value: Buffer, digits: number): string | null {
  if (value.length === 0) return null;
  const fields = fieldsOf(value);
  const seconds = new Date(Number(integerOf(valueIn(fields, 1))) * 1000).toISOString().slice(0, -".000Z".length);
  const fraction = String(integerOf(valueIn(fields, 2)))
    .padStart(9, "0")
    .slice(0, digits);
  return `${seconds}${fraction && `.${fraction}`}Z`;
}
