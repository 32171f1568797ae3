/**
 * Reads and edits an object's bytes, in JSON and protobuf alike. Only the fields that an edit names are rewritten, so
 * unknown fields and 64-bit integers survive.
 */
import protobuf from "protobufjs/minimal.js";
import { OBJECT } from "../schema/fields.js";
import type { RawObject } from "./codec.js";
import { asObject, asString, children, member } from "./json-text.js";
import { field as delimited, fieldsOf, integerField, replaceFields, valueAt, valuesAt } from "./protobuf-wire.js";
import { type Encoding, encodingOf, isTable, type Representation } from "./representations.js";

/** A field's JSON name and its protobuf number. */
export type Field = readonly [name: string, number: number];

export type Value = string | number | boolean | Editable;

/** An immutable message. An edit returns a new message, or the same one if it changed nothing. */
export abstract class Editable {
  constructor(readonly raw: Buffer) {}

  /** An empty message in the same encoding, to build on. */
  abstract blank(): Editable;
  /** Returns an empty string if the field is not set. */
  abstract string(field: Field): string;
  /** Exact up to 2^53. */
  abstract integer(field: Field): number | undefined;
  abstract boolean(field: Field): boolean | undefined;
  abstract strings(field: Field): string[];
  abstract stringMap(field: Field): Map<string, string>;
  /** Returns a blank message if the field is not set. */
  abstract message(field: Field): Editable;
  abstract messages(field: Field): Editable[];
  abstract set(field: Field, value: Value): Editable;
  abstract setList(field: Field, values: readonly (string | Editable)[]): Editable;
  abstract remove(field: Field): Editable;
  /** Sets one key of a string map, or removes it. */
  abstract setEntry(field: Field, key: string, value: string | undefined): Editable;

  edit(field: Field, change: (message: Editable) => Editable): Editable {
    const before = this.message(field);
    const after = change(before);
    return after === before ? this : this.set(field, after);
  }

  /** Changes each message of a repeated field, and drops those for which `change` returns undefined. */
  editEach(field: Field, change: (message: Editable) => Editable | undefined): Editable {
    const before = this.messages(field);
    const after = before.map((message) => change(message));
    if (after.every((message, index) => message === before[index])) return this;
    return this.setList(
      field,
      after.filter((message) => message !== undefined),
    );
  }

  filter(field: Field, keep: (message: Editable) => boolean): Editable {
    return this.editEach(field, (message) => (keep(message) ? message : undefined));
  }

  append(field: Field, ...messages: Editable[]): Editable {
    return messages.length === 0 ? this : this.setList(field, [...this.messages(field), ...messages]);
  }
}

class JsonMessage extends Editable {
  blank(): Editable {
    return new JsonMessage(Buffer.from("{}"));
  }

  string(field: Field): string {
    return asString(this.parsed(field));
  }

  integer(field: Field): number | undefined {
    const value = this.parsed(field);
    return typeof value === "number" ? value : undefined;
  }

  boolean(field: Field): boolean | undefined {
    const value = this.parsed(field);
    return typeof value === "boolean" ? value : undefined;
  }

  strings(field: Field): string[] {
    const value = this.parsed(field);
    return Array.isArray(value) ? value.map(asString) : [];
  }

  stringMap(field: Field): Map<string, string> {
    return new Map(Object.entries(asObject(this.parsed(field))).map(([key, value]) => [key, asString(value)]));
  }

  message([name]: Field): Editable {
    const text = member(this.raw, name);
    return text?.toString("latin1", 0, 1) === "{" ? new JsonMessage(text) : this.blank();
  }

  messages([name]: Field): Editable[] {
    const text = member(this.raw, name);
    return text ? [...children(text)].map(({ start, end }) => new JsonMessage(text.subarray(start, end))) : [];
  }

  set([name]: Field, value: Value): Editable {
    return this.write(name, jsonOf(value));
  }

  setList([name]: Field, values: readonly (string | Editable)[]): Editable {
    if (values.length === 0 && this.messages([name, 0]).length === 0) return this;
    return this.write(name, joined("[", values.map(jsonOf), "]"));
  }

  remove([name]: Field): Editable {
    return this.write(name, undefined);
  }

  setEntry(field: Field, key: string, value: string | undefined): Editable {
    return this.edit(field, (map) => (value === undefined ? map.remove([key, 0]) : map.set([key, 0], value)));
  }

  private parsed([name]: Field): unknown {
    const text = member(this.raw, name);
    return text && JSON.parse(text.toString());
  }

  private write(name: string, value: Buffer | undefined): Editable {
    const members = new Map([...children(this.raw)].map((at) => [at.name, this.raw.subarray(at.start, at.end)]));
    if (value ? members.get(name)?.equals(value) : !members.has(name)) return this;
    if (value) members.set(name, value);
    else members.delete(name);
    const texts = [...members].map(([key, text]) => Buffer.concat([Buffer.from(`${JSON.stringify(key)}:`), text]));
    return new JsonMessage(joined("{", texts, "}"));
  }
}

function jsonOf(value: Value): Buffer {
  return value instanceof Editable ? value.raw : Buffer.from(JSON.stringify(value));
}

function joined(opening: string, parts: Buffer[], closing: string): Buffer {
  const separated = parts.flatMap((part, index) => (index > 0 ? [Buffer.from(","), part] : [part]));
  return Buffer.concat([Buffer.from(opening), ...separated, Buffer.from(closing)]);
}

/** A protobuf map is a repeated message of these two. */
const [MAP_KEY, MAP_VALUE]: [Field, Field] = [
  ["key", 1],
  ["value", 2],
];

class ProtobufMessage extends Editable {
  blank(): Editable {
    return new ProtobufMessage(Buffer.alloc(0));
  }

  string([, number]: Field): string {
    return valueAt(this.raw, number).toString();
  }

  integer([, number]: Field): number | undefined {
    const bytes = valueAt(this.raw, number);
    return bytes.length > 0 ? protobuf.util.LongBits.from(protobuf.Reader.create(bytes).int64()).toNumber() : undefined;
  }

  boolean(field: Field): boolean | undefined {
    const value = this.integer(field);
    return value === undefined ? undefined : value !== 0;
  }

  strings([, number]: Field): string[] {
    return valuesAt(this.raw, number).map((value) => value.toString());
  }

  stringMap(field: Field): Map<string, string> {
    return new Map(this.messages(field).map((entry) => [entry.string(MAP_KEY), entry.string(MAP_VALUE)]));
  }

  message([, number]: Field): Editable {
    return new ProtobufMessage(valueAt(this.raw, number));
  }

  messages([, number]: Field): Editable[] {
    return valuesAt(this.raw, number).map((value) => new ProtobufMessage(value));
  }

  set([, number]: Field, value: Value): Editable {
    return this.write(number, [value]);
  }

  setList([, number]: Field, values: readonly (string | Editable)[]): Editable {
    return this.write(number, values);
  }

  remove([, number]: Field): Editable {
    return this.write(number, []);
  }

  setEntry(field: Field, key: string, value: string | undefined): Editable {
    const isWanted = (entry: Editable): boolean => entry.string(MAP_KEY) === key;
    if (value === undefined) return this.filter(field, (entry) => !isWanted(entry));
    if (!this.messages(field).some(isWanted))
      return this.append(field, this.blank().set(MAP_KEY, key).set(MAP_VALUE, value));
    return this.editEach(field, (entry) => (isWanted(entry) ? entry.set(MAP_VALUE, value) : entry));
  }

  private write(number: number, values: readonly Value[]): Editable {
    const fields = fieldsOf(this.raw);
    const current = Buffer.concat(fields.filter((each) => each.number === number).map(({ whole }) => whole));
    const written = Buffer.concat(values.map((value) => protobufOf(number, value)));
    return written.equals(current) ? this : new ProtobufMessage(replaceFields(fields, number, written));
  }
}

function protobufOf(number: number, value: Value): Buffer {
  if (value instanceof Editable) return delimited(number, value.raw);
  return typeof value === "string" ? delimited(number, value) : integerField(number, Number(value));
}

/** `raw` is a JSON object, or a protobuf message without its envelope. */
export function editable(raw: Buffer, encoding: Encoding): Editable {
  return encoding === "json" ? new JsonMessage(raw) : new ProtobufMessage(raw);
}

/** Where a Table's row keeps its object. Tables are JSON only. */
const ROW_OBJECT: Field = ["object", 0];

/** Whether a representation carries whole objects, and not only their metadata. */
export function isWhole(representation: Representation): boolean {
  return representation === "json" || representation === "protobuf" || representation === "table-objects";
}

/** The item's object. Unless `isWhole(representation)`, every field but its metadata reads as not set. */
export function readItem(item: RawObject, representation: Representation): Editable {
  const message = editable(item.raw, encodingOf(representation));
  return isTable(representation) ? message.message(ROW_OBJECT) : message;
}

/** Returns the same `item` if `change` made no difference, or if the representation lacks whole objects. */
export function editItem(
  item: RawObject,
  representation: Representation,
  change: (object: Editable) => Editable,
): RawObject {
  return isWhole(representation) ? editObject(item, representation, change) : item;
}

/** Edits the metadata, which every representation carries. Returns the same `item` if that made no difference. */
export function editMetadata(
  item: RawObject,
  representation: Representation,
  change: (metadata: Editable) => Editable,
): RawObject {
  return editObject(item, representation, (object) => object.edit(OBJECT.metadata, change));
}

function editObject(
  item: RawObject,
  representation: Representation,
  change: (object: Editable) => Editable,
): RawObject {
  const before = editable(item.raw, encodingOf(representation));
  const after = isTable(representation) ? before.edit(ROW_OBJECT, change) : change(before);
  return after === before ? item : { ...item, raw: after.raw };
}
