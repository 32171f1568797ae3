/** A view's copy in etcd: a base, a log of the cloud's events, and a head that says how much of them counts. */
import { type Totals, tally, type ViewRecord, type ViewState } from "../../cache/index.js";
import { asObject, keyOf, type RawObject } from "../../kube/index.js";
import type { Range } from "../etcd/client.js";
import type { Keys } from "../etcd/keys.js";
import type { ItemChange } from "./batch.js";

/** Written last, so a copy that has a head is complete. Every version in it is the cloud's resourceVersion. */
export interface Head extends Pick<ViewState, "representation" | "listEnvelope" | "checkpoint">, Totals {
  /** The UID by which the cache tells clusters apart. */
  cluster: string;
  /** Other names of the same cluster. */
  aliases?: string[];
  /** New each time that a leader finds the cloud restored from a backup. Empty if none has. */
  restoreEpoch: string;
  /** Names the base and the log. New each time that the copy is written from nothing. */
  generation: string;
  base: number;
  /** Of the last batch. No event lies between it and the checkpoint. */
  lastChangeVersion: number;
  /** The log holds every event after this version. */
  logStartVersion: number;
  /** Bytes of objects in the log since the base, and in how many batches. */
  logged: { bytes: number; batches: number };
  /** When the cloud last vouched for it, in ms since 1970. */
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

/** The copy is not what its head says. */
export class DamagedReplicaError extends Error {
  constructor(
    readonly generation: string,
    cause: string,
  ) {
    super(`the pool's copy is damaged: ${cause}`);
  }
}

/** Enough for any safe integer, so that keys sort as versions do. */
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

  /** What the keys of a batch's parts begin with. */
  batch(generation: string, kind: "base" | "log", version: number): string {
    return `${this.generation(generation)}${kind}/${String(version).padStart(VERSION_DIGITS, "0")}/`;
  }

  /** The batches above `after`, up to and with `upTo`. */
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

  /** Takes those of `items` that it has already in place of its own, so that each is in memory once. */
  share(items: readonly RawObject[]): void {
    for (const item of items) if (this.items.get(keyOf(item))?.raw.equals(item.raw)) this.items.set(keyOf(item), item);
  }

  /** What turns these objects into `items`. */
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

/** Whether the two claim the same moment of the cloud's history, and yet hold different objects. */
export function contradicts(head: Head, record: ViewRecord): boolean {
  const overlap =
    Math.max(head.lastChangeVersion, record.unchangedSinceVersion) <= Math.min(head.checkpoint, record.checkpoint);
  return overlap && (head.digest !== record.digest || head.count !== record.count);
}
