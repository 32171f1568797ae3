/**
 * A replica is one view stored in etcd. It has three parts: a base with all objects at one resourceVersion, a log of
 * batches of the cloud's events after that, and a head that says how much of the log is valid.
 *
 * Invariants:
 * - The head is written last, so a replica that has a head is complete.
 * - Every version is the cloud's resourceVersion, never an etcd revision.
 * - The base plus the log gives the head's count and digest. Otherwise the replica is damaged.
 *
 * Example: a base is at 100, and log batches end at 104 and 109. A bookmark then moves the checkpoint to 120. A new
 * reader applies the base and both batches. A watch from 106 gets the events 107 to 109 and a bookmark at 120. A watch
 * from 90 is before `logStartVersion`, so it must resume at the cloud or get a 410.
 */
import { type Totals, tally, type ViewRecord, type ViewState } from "../../cache/index.js";
import { asObject, keyOf, type RawObject } from "../../kube/index.js";
import type { Range } from "../etcd/client.js";
import type { Keys } from "../etcd/keys.js";
import type { ItemChange } from "./batch.js";

export interface Head extends Pick<ViewState, "representation" | "listEnvelope" | "checkpoint">, Totals {
  /** The UID by which the cache tells clusters apart. */
  cluster: string;
  /** Other UIDs by which the same cluster is known. */
  aliases?: string[];
  /** A random ID that changes whenever a leader finds the cloud restored from a backup. Empty if none has. */
  restoreEpoch: string;
  /** A random ID in the keys of the base and the log. It changes whenever the replica is written from scratch. */
  generation: string;
  base: number;
  /** The version of the last batch. There is no event between it and the checkpoint. */
  lastChangeVersion: number;
  /** The log holds every event after this version. */
  logStartVersion: number;
  /** The size of the log since the base: bytes of objects, and batches. */
  logged: { bytes: number; batches: number };
  /** When the cloud last confirmed the view, in ms since 1970. */
  confirmedAt: number;
}

/** The fields of a head that have another name in etcd. The stored names are part of the layout, and cannot change. */
const STORED_NAMES = Object.entries({
  representation: "form",
  listEnvelope: "shell",
  generation: "line",
  restoreEpoch: "restored",
  lastChangeVersion: "changedAt",
  logStartVersion: "floor",
} satisfies Partial<Record<keyof Head, string>>);
const TO_STORED = new Map(STORED_NAMES);
const FROM_STORED = new Map(STORED_NAMES.map(([name, stored]) => [stored, name]));

export function toStoredHead(head: Head): object {
  return renameFields(head, TO_STORED);
}

export function fromStoredHead(stored: unknown): Head | undefined {
  return stored === undefined ? undefined : (renameFields(asObject(stored), FROM_STORED) as Head);
}

function renameFields(fields: object, names: Map<string, string>): object {
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [names.get(name) ?? name, value]));
}

/** The replica's data does not match its head. */
export class DamagedReplicaError extends Error {
  constructor(
    readonly generation: string,
    cause: string,
  ) {
    super(`the pool's replica is damaged: ${cause}`);
  }
}

/** Versions are padded to the length of the largest safe integer, so that keys sort by version. */
const VERSION_DIGITS = 16;

export class ReplicaKeys {
  readonly head: string;
  readonly data: string;

  constructor(keys: Keys, view: string) {
    this.head = keys.head(view);
    this.data = keys.data(view);
  }

  generation(generation: string): string {
    return `${this.data}${generation}/`;
  }

  /** The prefix of the keys of a batch's parts. */
  batch(generation: string, kind: "base" | "log", version: number): string {
    return `${this.generation(generation)}${kind}/${String(version).padStart(VERSION_DIGITS, "0")}/`;
  }

  /** The keys of the batches with a version above `after`, up to and including `upTo`. */
  batches(generation: string, kind: "base" | "log", after: number, upTo = Number.MAX_SAFE_INTEGER - 1): Range {
    return [this.batch(generation, kind, after + 1), this.batch(generation, kind, upTo + 1)];
  }
}

/** Objects by key, with the totals that a view of them would have. */
export class ReplicaContents {
  readonly items = new Map<string, RawObject>();
  readonly totals: Totals = { count: 0, bytes: 0, digest: 0 };

  apply(changes: readonly ItemChange[]): void {
    for (const { type, item } of changes) {
      const key = keyOf(item);
      const old = this.items.get(key);
      if (old) tally(this.totals, old, -1);
      if (type === "DELETED") {
        this.items.delete(key);
        continue;
      }
      this.items.set(key, item);
      tally(this.totals, item, 1);
    }
  }

  /** Replaces its objects with the equal ones in `items`, so that each is in memory once. */
  share(items: readonly RawObject[]): void {
    for (const item of items) if (this.items.get(keyOf(item))?.raw.equals(item.raw)) this.items.set(keyOf(item), item);
  }

  /** The changes that turn these objects into `items`. */
  changesTo(items: readonly RawObject[]): ItemChange[] {
    const kept = new Set(items.map(keyOf));
    const gone = [...this.items.values()].filter((item) => !kept.has(keyOf(item)));
    const changed = items.filter((item) => this.items.get(keyOf(item))?.version !== item.version);
    return [
      ...gone.map((item): ItemChange => ({ type: "DELETED", item })),
      ...changed.map((item): ItemChange => ({ type: "MODIFIED", item })),
    ];
  }
}

/** Whether the head and the view cover a common resourceVersion, and yet hold different objects. */
export function contradicts(head: Head, record: ViewRecord): boolean {
  const overlap =
    Math.max(head.lastChangeVersion, record.unchangedSinceVersion) <= Math.min(head.checkpoint, record.checkpoint);
  return overlap && (head.digest !== record.digest || head.count !== record.count);
}
