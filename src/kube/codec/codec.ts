import type { Status } from "../status.js";

/** An object as opaque bytes, with the few facts that place it. */
export interface RawObject {
  namespace: string;
  name: string;
  uid: string;
  /** Its resourceVersion, or 0 where that is missing or not a number. */
  version: number;
  /** As it stands in a list. */
  raw: Buffer;
  /** JSON that lacks `kind` and `apiVersion`, as built-in kinds do in a list. */
  bare: boolean;
}

/** All that an answer says around its objects. */
export interface ListEnvelope {
  apiVersion: string;
  /** Of the list, or of the object where the answer was one object. */
  kind: string;
  /** Unknown for an empty list of a custom resource, whose list kind need not tell. */
  itemKind?: string | undefined;
  /** A Table's `columnDefinitions`. */
  columns?: unknown;
  /** Lists of custom resources spell out an empty `continue`. */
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

/** What an object's metadata says beyond its place. */
export interface Metadata {
  labels: Map<string, string>;
  /** The server has removed it, or will with no further change: no finalizer and no grace period is left. */
  removable: boolean;
  terminating: boolean;
}

/** One step into an object: the field's JSON name and its protobuf number. */
export type FieldPath = readonly (readonly [name: string, number: number])[];

export interface ListReader {
  /** Returns the objects that this chunk completed. They may share its memory. */
  push(chunk: Buffer): RawObject[];
  /** Throws unless the list was whole. */
  end(): { listEnvelope: ListEnvelope; position: ListPosition };
}

export type ObjectAnswer =
  { kind: "object"; item: RawObject; listEnvelope: ListEnvelope } | { kind: "status"; name: string; uid: string };

/** Reads and writes one form. Readers throw `WireError` on bytes that are not that form. */
export interface Codec {
  contentType: string;
  watchContentType: string;
  listReader(): ListReader;
  watchReader(): (chunk: Buffer) => WatchEvent[];
  readObject(body: Buffer): ObjectAnswer;
  writeList(listEnvelope: ListEnvelope, position: ListPosition, items: readonly RawObject[]): Buffer[];
  writeObject(listEnvelope: ListEnvelope, item: RawObject): Buffer;
  /** `first` is for Tables, which name their columns once in a watch. */
  writeEvent(listEnvelope: ListEnvelope, type: Change, item: RawObject, first: boolean): Buffer;
  writeBookmark(listEnvelope: ListEnvelope, version: number, endsInitialEvents: boolean): Buffer;
  writeError(status: Status): Buffer;
  writeStatus(status: Status): Buffer;
  withVersion(item: RawObject, resourceVersion: string): RawObject;
  metadata(item: RawObject): Metadata;
  /** Empty where the field is not set. */
  stringAt(raw: Buffer, path: FieldPath): string;
}

export class WireError extends Error {}

/** etcd takes 1.5 MB an object, and JSON can be several times its protobuf. More than this is a broken stream. */
export const MAX_OBJECT_BYTES = 32 * 1024 * 1024;

export const INITIAL_EVENTS_END = "k8s.io/initial-events-end";

export function parseVersion(resourceVersion: unknown): number {
  const version = typeof resourceVersion === "string" && /^\d+$/.test(resourceVersion) ? Number(resourceVersion) : 0;
  return Number.isSafeInteger(version) ? version : 0;
}

/** Sorts as the API server's lists do. */
export function keyOf({ namespace, name }: { namespace: string; name: string }): string {
  return `${namespace}/${name}`;
}

/** Only Go types leave out their items' kind, and Go's lists are always named for their items. */
export function kindOfBareItems(listKind: string): string | undefined {
  return listKind.endsWith("List") ? listKind.slice(0, -"List".length) : undefined;
}

export function isChange(type: unknown): type is Change {
  return type === "ADDED" || type === "MODIFIED" || type === "DELETED";
}

/** An answer that we cannot read is still the server's answer, and is passed on. */
export function unlessWireError(error: unknown): undefined {
  if (error instanceof WireError) return undefined;
  throw error;
}
