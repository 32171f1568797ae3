/** The site Leases' keys in a pool's etcd. The field names are stored there. */
import type { Entry, EtcdHelpers, Write } from "../../coordinator/index.js";
import type { Lease, LeaseEvent } from "../contract.js";
import type { Moment } from "./moment.js";

/** A resourceVersion is the `base` of the range that it was written in, plus etcd's revision. */
export interface VersionRange {
  base: number;
  /** Its last revision. The newest range has none. */
  last?: number;
}

/** It is made anew whenever keys turn out to be lost. */
export interface Life {
  id: string;
  /** Newest first. */
  ranges: [VersionRange, ...VersionRange[]];
}

/** Every write changes it, so its revision is the version of a list. */
export interface Head {
  base: number;
  type?: LeaseEvent["type"];
  deleted?: Lease;
}

export interface StoredLease {
  base: number;
  lease: Lease;
  /** The hub that last told the holder that it leads, and when. */
  held?: { node: string; at: Moment } | undefined;
}

export class Layout {
  readonly root: string;
  readonly life: string;
  readonly head: string;
  /** Each is followed by `NAMESPACE/NAME`. */
  readonly leases: string;
  /** A Lease has an empty key here while it exists, which shows the loss of its record. */
  readonly names: string;

  constructor(
    keyRoot: string,
    readonly helpers: EtcdHelpers,
  ) {
    this.root = `${keyRoot}site-leases/v1/`;
    this.life = `${this.root}life`;
    this.head = `${this.root}head`;
    this.leases = `${this.root}leases/`;
    this.names = `${this.root}names/`;
  }

  put(key: string, value: Life | Head | StoredLease | null): Write {
    return { put: key, value: this.helpers.encodeJson(key, value) };
  }

  remove(key: string): Write {
    return { remove: this.helpers.singleKey(key) };
  }

  /** Undefined if the key is missing or damaged. */
  decode<Value>(entry: Entry | undefined): Value | undefined {
    return entry && (this.helpers.decodeJson(entry.key, entry.value) as Value | undefined);
  }
}

/** Encodes a key or a namespace, so that no name can reach into another's keys. */
export function pathOf(key: string): string {
  return key.split("/").map(encodeURIComponent).join("/");
}
