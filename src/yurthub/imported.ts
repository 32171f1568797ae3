/** The copy of YurtHub's cache. It lies apart from the views, as it has no checkpoints and proves no absence. */
import { Emitter } from "../base/index.js";
import { apiVersionOf, codecFor, type ListEnvelope, nameIn, placeFits, type Query } from "../kube/index.js";
import type { RecordTable, TableBounds } from "../storage/index.js";
import { KINDS, type Kind, kindOf, type Slot } from "./kinds.js";
import type { Entry } from "./survey.js";

/** Room for the Services of a large cluster, and for years of Secrets and ConfigMaps that YurtHub never dropped. */
export const IMPORT_BOUNDS: TableBounds = { entries: 10_000, bytes: 128 * 1024 * 1024 };

/**
 * The resourceVersion of every imported list. No object has it, so a watch from it can only be for such a list. The
 * newest object's version would pass for a true one, and a watch from there would skip what the list had missed.
 */
export const IMPORT_VERSION = 1;

export interface Summary {
  /** When YurtHub last wrote, in ms since 1970. */
  asOf: number;
  gaps: string[];
}

const SUMMARY_KEY = "summary";
/** Kept free for it. */
const SUMMARY_BYTES = 64 * 1024;

export function shellOf(kind: Kind): ListEnvelope {
  return { apiVersion: apiVersionOf(kind), kind: `${kind.name}List`, itemKind: kind.name };
}

function keyFor({ kind, namespace, name }: Slot): string {
  return `${kind.resource}/${namespace}/${name}`;
}

export class Imported {
  readonly changed = new Emitter();
  summary: Summary | undefined;
  private readonly held = new Map<string, Slot>();

  constructor(private readonly table: RecordTable) {}

  get size(): number {
    return this.held.size;
  }

  /** The most needed first. */
  slots(): Slot[] {
    return [...this.held.values()].sort((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind));
  }

  async load(): Promise<void> {
    const summary = await this.table.get(SUMMARY_KEY);
    // The summary is written last, so what lies here without one is from an import that was cut short.
    if (!summary) return this.clear();
    this.summary = JSON.parse(summary.value.toString());
    for (const key of await this.table.keys()) {
      const [resource, namespace = "", name = ""] = key.split("/");
      const kind = KINDS.find((each) => each.resource === resource);
      if (kind) this.held.set(key, { kind, namespace, name });
    }
  }

  /** False if there is no room. A record is one byte for `kubeletOnly`, then a JSON list. */
  async add({ items, kubeletOnly, ...slot }: Entry): Promise<boolean> {
    const list = codecFor("json").writeList(shellOf(slot.kind), { version: IMPORT_VERSION }, items);
    const record = Buffer.concat([Buffer.from(kubeletOnly ? "k" : "n"), ...list]);
    if (this.size >= IMPORT_BOUNDS.entries - 1 || !(await this.table.hasRoom(record.length + SUMMARY_BYTES)))
      return false;
    await this.table.put(keyFor(slot), record);
    this.held.set(keyFor(slot), slot);
    return true;
  }

  async finish(summary: Summary): Promise<void> {
    await this.table.put(SUMMARY_KEY, Buffer.from(JSON.stringify(summary)));
    this.summary = summary;
    this.changed.emit();
  }

  /** The one slot that could answer `query`. */
  slotFor(query: Query): Slot | undefined {
    const kind = kindOf(query);
    if (!kind) return undefined;
    const isList = kind.read === "list";
    const name = isList ? "" : nameIn(query);
    return name === undefined
      ? undefined
      : this.held.get(keyFor({ kind, namespace: isList ? "" : query.namespace, name }));
  }

  holds(slot: Slot): boolean {
    return this.held.has(keyFor(slot));
  }

  async read(slot: Slot): Promise<Entry | undefined> {
    const stored = await this.table.get(keyFor(slot));
    if (!stored || !this.holds(slot)) return undefined;
    const reader = codecFor("json").listReader();
    const items = reader.push(stored.value.subarray(1));
    reader.end();
    return { ...slot, items, kubeletOnly: stored.value.toString("latin1", 0, 1) === "k" };
  }

  /** Gives up, for good, all that an answer from the cloud to `query` could have outdated. */
  async retireWithin(query: Query): Promise<void> {
    const kind = this.size > 0 ? kindOf(query) : undefined;
    const isWithin = (slot: Slot): boolean => slot.kind === kind && (!slot.name || placeFits(query, slot));
    if (kind) await this.retire([...this.held.values()].filter(isWithin));
  }

  async retire(slots: Slot[]): Promise<void> {
    if (slots.length === 0) return;
    for (const slot of slots) this.held.delete(keyFor(slot));
    this.changed.emit();
    await Promise.all(slots.map((slot) => this.table.delete(keyFor(slot))));
  }

  async clear(): Promise<void> {
    this.held.clear();
    this.summary = undefined;
    this.changed.emit();
    await this.table.delete(SUMMARY_KEY);
    await this.table.clear();
  }
}
