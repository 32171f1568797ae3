/** How a view lies in the store. See docs/cache.md. */
import { hash } from "node:crypto";
import { crc32 } from "node:zlib";
import { type Item, keyOf, type Shell, type Form, type Query, queryPath } from "../../kube/index.js";

export interface ViewSpec {
  identity: string;
  query: Query;
  /** The form that was asked for, which the server may not have. */
  asked: Form;
  /** Objects seen one by one, in a GET, a write or a page. It claims nothing about what it lacks. */
  single: boolean;
}

/** What a single view says in place of an object: that it is gone, or has changed in a way that we did not see. */
export interface Absence {
  is: "gone" | "changed";
  /** Of the object that was deleted, where the server said. */
  uid: string;
}

export interface ViewState {
  form: Form;
  shell: Shell;
  /** The resourceVersion at which the query had exactly these objects. */
  checkpoint: number;
  absence?: Absence | undefined;
}

export interface ViewRecord extends ViewState {
  spec: ViewSpec;
  /** No event lies between this version and the checkpoint, so a watch may resume from anywhere between. */
  quietSince: number;
  /** The history before this version is lost. */
  gapEnd: number;
  /** The last checkpoint at which a client was given a list with newer objects laid over it. */
  correctedAt: number;
  /** When the cloud last vouched for this state, and when a client last read it, in ms since 1970. */
  confirmedAt: number;
  usedAt: number;
  clients: string[];
  /** Kubelet reads it, so it is never evicted and lies in the essential store. */
  pinned: boolean;
  /** Names the set of object records, so that a large view can be rewritten beside its old self. */
  generation: string;
  count: number;
  bytes: number;
  digest: number;
}

export const VIEW_PREFIX = "v/";
/** Marks a set of object records that no view refers to. */
export const GARBAGE_PREFIX = "g/";

/** Users' text goes into keys only through this, so that no name can reach another's records. */
export function hashKey(...parts: unknown[]): string {
  return hash("sha256", JSON.stringify(parts)).slice(0, 32);
}

export function viewKey({ identity, query, asked, single }: ViewSpec): string {
  return VIEW_PREFIX + hashKey(identity, queryPath(query), asked, single);
}

export const OBJECT_PREFIX = "o/";

export function objectPrefix(generation: string): string {
  return `${OBJECT_PREFIX}${generation}/`;
}

const areAll = (type: string, ...values: unknown[]): boolean => values.every((value) => typeof value === type);

export function isSpec(value: unknown): value is ViewSpec {
  try {
    const { identity, asked, single, query } = value as ViewSpec;
    const { group, version, resource, namespace, labels, fields } = query;
    const terms = [
      ...labels.flatMap(({ key, operator, values }) => [
        key,
        operator,
        ...(Array.isArray(values) ? values : [undefined]),
      ]),
      ...fields.flatMap((term) => [term.field, term.value]),
    ];
    return (
      areAll("string", identity, asked, group, version, resource, namespace, ...terms) && areAll("boolean", single)
    );
  } catch {
    return false;
  }
}

/** Nothing unless it is a whole record: one that is not must cost its own view alone. */
export function decodeRecord(value: Buffer): ViewRecord | undefined {
  try {
    const record: ViewRecord = JSON.parse(value.toString());
    const { checkpoint, quietSince, gapEnd, correctedAt, confirmedAt, usedAt, count, bytes, digest, shell } = record;
    const numbers = [checkpoint, quietSince, gapEnd, correctedAt, confirmedAt, usedAt, digest];
    const isWhole =
      isSpec(record.spec) &&
      numbers.every(Number.isFinite) &&
      [count, bytes].every((total) => Number.isSafeInteger(total) && total >= 0) &&
      Array.isArray(record.clients) &&
      areAll("string", record.form, record.generation, shell.apiVersion, shell.kind, ...record.clients);
    return isWhole ? record : undefined;
  } catch {
    return undefined;
  }
}

const HEAD = { version: 0, bare: 8, uidLength: 9, bytes: 11 };

export function encodeItem({ version, bare, uid, raw }: Item): Buffer {
  const uidLength = Buffer.byteLength(uid);
  const value = Buffer.allocUnsafe(HEAD.bytes + uidLength + raw.length);
  value.writeDoubleBE(version, HEAD.version);
  value.writeUInt8(Number(bare), HEAD.bare);
  value.writeUInt16BE(uidLength, HEAD.uidLength);
  value.write(uid, HEAD.bytes);
  raw.copy(value, HEAD.bytes + uidLength);
  return value;
}

/** `key` is what `keyOf` gave. */
export function decodeItem(key: string, value: Buffer): Item {
  const slash = key.indexOf("/");
  const rawStart = HEAD.bytes + value.readUInt16BE(HEAD.uidLength);
  if (slash < 0 || rawStart > value.length) throw new RangeError("an object's record is cut short");
  return {
    namespace: key.slice(0, slash),
    name: key.slice(slash + 1),
    uid: value.toString("utf8", HEAD.bytes, rawStart),
    version: value.readDoubleBE(HEAD.version),
    raw: value.subarray(rawStart),
    bare: value[HEAD.bare] === 1,
  };
}

export type Totals = Pick<ViewRecord, "count" | "bytes" | "digest">;

/** Adds an object to a view's totals, or with `sign` -1 takes it out. Records' own checksums cover their bytes. */
export function tally(totals: Totals, item: Item, sign: 1 | -1): void {
  totals.count += sign;
  totals.bytes += sign * item.raw.length;
  totals.digest = (totals.digest + sign * crc32(`${keyOf(item)} ${item.version}`)) >>> 0;
}
