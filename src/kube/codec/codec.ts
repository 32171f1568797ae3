/** The interface that the JSON, Table and protobuf codecs share. Objects stay the bytes that the server sent. */
import type { Status } from "../status.js";

/** An object as opaque bytes, with the few fields that identify it. */
export interface RawObject {
  namespace: string;
  name: string;
  uid: string;
  /** Its resourceVersion, or 0 where that is missing or not a number. */
  version: number;
  /** Its bytes as they appear in a list. */
  raw: Buffer;
  /** Whether `raw` is JSON without `kind` and `apiVersion`, as built-in kinds are in a list. */
  bare: boolean;
}

/** The parts of a response other than its objects. */
export interface ListEnvelope {
  apiVersion: string;
  /** The kind of the list, or of the object if the response was a single object. */
  kind: string;
  /** This is unknown for an empty list of a custom resource, whose list kind can be any name. */
  itemKind?: string | undefined;
  /** A Table's `columnDefinitions`. */
  columns?: unknown;
  /** Whether an empty `continue` is written out, as it is in lists of custom resources. */
  spellsContinue?: boolean;
}

export interface ListPosition {
  version: number;
  continueToken?: string | undefined;
  remaining?: number | undefined;
}

export type Change = "ADDED" | "MODIFIED" | "DELETED";

export type WatchEvent =
  | { type: Change; item: RawObject; kind: string }
  | { type: "BOOKMARK"; version: number }
  | { type: "ERROR"; code: number; message: string };

/** The parts of an object's metadata that are parsed only on demand. */
export interface Metadata {
  labels: Map<string, string>;
  /** No finalizer and no grace period is left, so a delete removes the object with no further change. */
  removable: boolean;
  terminating: boolean;
}

/** The path to a field. Each step has the field's JSON name and its protobuf number. */
export type FieldPath = readonly (readonly [name: string, number: number])[];

export interface ListReader {
  /** Returns the objects that this chunk completed. They may share its memory. */
  push(chunk: Buffer): RawObject[];
  /** Throws unless the list was complete. */
  end(): { listEnvelope: ListEnvelope; position: ListPosition };
}

export type ObjectResponse =
  { kind: "object"; item: RawObject; listEnvelope: ListEnvelope } | { kind: "status"; name: string; uid: string };

/** Reads and writes one representation. Readers throw a `WireError` on malformed bytes. */
export interface Codec {
  contentType: string;
  watchContentType: string;
  listReader(): ListReader;
  watchReader(): (chunk: Buffer) => WatchEvent[];
  readObject(body: Buffer): ObjectResponse;
  writeList(listEnvelope: ListEnvelope, position: ListPosition, items: readonly RawObject[]): Buffer[];
  writeObject(listEnvelope: ListEnvelope, item: RawObject): Buffer;
  /** `first` matters for Tables, which send their columns only in the first event of a watch. */
  writeEvent(listEnvelope: ListEnvelope, type: Change, item: RawObject, first: boolean): Buffer;
  writeBookmark(listEnvelope: ListEnvelope, version: number, endsInitialEvents: boolean): Buffer;
  writeError(status: Status): Buffer;
  writeStatus(status: Status): Buffer;
  withVersion(item: RawObject, resourceVersion: string): RawObject;
  metadata(item: RawObject): Metadata;
  /** Returns an empty string if the field is not set. */
  stringAt(raw: Buffer, path: FieldPath): string;
}

export class WireError extends Error {}

/**
 * etcd allows 1.5 MB per object, and JSON can be several times its protobuf. Anything above this is a broken stream.
 */
export const MAX_OBJECT_BYTES = 32 * 1024 * 1024;

export const INITIAL_EVENTS_END = "k8s.io/initial-events-end";

export function parseVersion(resourceVersion: unknown): number {
  const version = typeof resourceVersion === "string" && /^\d+$/.test(resourceVersion) ? Number(resourceVersion) : 0;
  return Number.isSafeInteger(version) ? version : 0;
}

/** The key of an object. Keys sort in the order of the API server's lists. */
export function keyOf({ namespace, name }: { namespace: string; name: string }): string {
  return `${namespace}/${name}`;
}

/** Only built-in types omit their items' kind, and their list kind is always the item kind plus `List`. */
export function kindOfBareItems(listKind: string): string | undefined {
  return listKind.endsWith("List") ? listKind.slice(0, -"List".length) : undefined;
}

export function isChange(type: unknown): type is Change {
  return type === "ADDED" || type === "MODIFIED" || type === "DELETED";
}

/** A `catch` handler that ignores a `WireError`, so that a response the hub cannot parse is still passed on. */
export function ignoreWireError(error: unknown): undefined {
  if (error instanceof WireError) return undefined;
  throw error;
}
