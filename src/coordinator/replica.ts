/** A view's copy in etcd: a base, a log of the cloud's events, and a head that says how much of them counts. */
import { type Totals, tally, type ViewRecord, type ViewState } from "../cache/index.js";
import { asObject, keyOf, type RawObject } from "../kube/index.js";
import type { ItemChange } from "./batch.js";
import type { Range } from "./etcd.js";
import type { Keys } from "./layout.js";

/** Written last, so a copy that has a head is complete. Every version in it is the cloud's resourceVersion. */
export interface Head extends Pick<ViewState, "representation" | "listEnvelope" | "checkpoint">, Totals {
  /** The UID by which the cache tells clusters apart. */
  cluster: string;
  /** Other names of the same cluster. */
  aliases?: string[];
  /** New each time that a leader finds the cloud restored from a backup. Empty if none has. */
  restored: string;
  /** Names the base and the log. New each time that the copy is written from nothing. */
  line: string;
  base: number;
  /** Of the last batch. No event lies between it and the checkpoint. */
  changedAt: number;
  /** The log holds every event after this version. */
  floor: number;
  /** Bytes of objects in the log since the base, and in how many batches. */
  logged: { bytes: number; batches: number };
  /** When the cloud last vouched for it, in ms since 1970. */
  confirmedAt: number;
}

/** A head as pool keys v1 spell it. Two fields have other names there than in the code. */
export function toStoredHead({ representation, listEnvelope, ...rest }: Head): object {
  return { form: representation, shell: listEnvelope, ...rest };
}

export function fromStoredHead(stored: unknown): Head | undefined {
  if (stored === undefined) return undefined;
  const { form, shell, ...rest } = asObject(stored);
  return { representation: form, listEnvelope: shell, ...rest } as Head;
}

/** The copy is not what its head says. */
export class Damage extends Error {
  constructor(
    readonly line: string,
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

  line(line: string): string {
    return `${this.data}${line}/`;
  }

  /** What the keys of a batch's parts begin with. */
  batch(line: string, kind: "base" | "log", version: number): string {
    return `${this.line(line)}${kind}/${String(version).padStart(VERSION_DIGITS, "0")}/`;
  }

  /** The batches above `after`, up to and with `upTo`. */
  batches(line: string, kind: "base" | "log", after: number, upTo = Number.MAX_SAFE_INTEGER - 1): Range {
    return [this.batch(line, kind, after + 1), this.batch(line, kind, upTo + 1)];
  }
}

/** Objects by key, with the totals that a view of them would have. */
export class Contents {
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
    Math.max(head.changedAt, record.unchangedSinceVersion) <= Math.min(head.checkpoint, record.checkpoint);
  return overlap && (head.digest !== record.digest || head.count !== record.count);
}
