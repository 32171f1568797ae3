/**
 * Stores the data imported from YurtHub's cache. It is separate from the views, because it has no checkpoints and
 * cannot prove that an object is absent.
 */
import { Emitter } from "../base/index.js";
import { apiVersionOf, codecFor, keyMatches, type ListEnvelope, nameIn, type Query } from "../kube/index.js";
import type { RecordTable, TableBounds } from "../storage/index.js";
import { type EntryRef, KINDS, type Kind, kindOf } from "./kinds.js";
import type { Entry } from "./validation.js";

/** This fits a large cluster's Services, and years of Secrets and ConfigMaps that YurtHub never deleted. */
export const IMPORT_BOUNDS: TableBounds = { entries: 10_000, bytes: 128 * 1024 * 1024 };

/**
 * The resourceVersion of every imported list. No object has it, so a watch from this version must come from an imported
 * list. The newest object's version would look real, and a watch from it would skip what the list missed.
 */
export const IMPORT_VERSION = 1;

/** This is stored as JSON, and `/v1/status` shows the same fields. */
export interface Summary {
  /** When YurtHub last wrote, in ms since 1970. */
  asOf: number;
  /** What could not be imported or checked, and why. */
  gaps: string[];
}

const SUMMARY_KEY = "summary";
/** The space reserved for the summary. */
const SUMMARY_BYTES = 64 * 1024;

export function listEnvelopeOf(kind: Kind): ListEnvelope {
  return { apiVersion: apiVersionOf(kind), kind: `${kind.name}List`, itemKind: kind.name };
}

function keyFor({ kind, namespace, name }: EntryRef): string {
  return `${kind.resource}/${namespace}/${name}`;
}

export class ImportedCache {
  readonly changed = new Emitter();
  summary: Summary | undefined;
  private readonly byKey = new Map<string, EntryRef>();

  constructor(private readonly table: RecordTable) {}

  get size(): number {
    return this.byKey.size;
  }

  /** Returns the entries in order of importance. */
  refs(): EntryRef[] {
    return [...this.byKey.values()].sort((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind));
  }

  async load(): Promise<void> {
    const summary = await this.table.get(SUMMARY_KEY);
    // The summary is written last, so entries without one are from an interrupted import.
    if (!summary) return this.clear();
    this.summary = JSON.parse(summary.value.toString());
    for (const key of await this.table.keys()) {
      const [resource, namespace = "", name = ""] = key.split("/");
      const kind = KINDS.find((each) => each.resource === resource);
      if (kind) this.byKey.set(key, { kind, namespace, name });
    }
  }

  /** Returns false if there is no room. A record is one byte for `kubeletOnly`, followed by a JSON list. */
  async add({ items, kubeletOnly, ...ref }: Entry): Promise<boolean> {
    const list = codecFor("json").writeList(listEnvelopeOf(ref.kind), { version: IMPORT_VERSION }, items);
    const record = Buffer.concat([Buffer.from(kubeletOnly ? "k" : "n"), ...list]);
    if (this.size >= IMPORT_BOUNDS.entries - 1 || !(await this.table.hasRoom(record.length + SUMMARY_BYTES)))
      return false;
    await this.table.put(keyFor(ref), record);
    this.byKey.set(keyFor(ref), ref);
    return true;
  }

  async finish(summary: Summary): Promise<void> {
    await this.table.put(SUMMARY_KEY, Buffer.from(JSON.stringify(summary)));
    this.summary = summary;
    this.changed.emit();
  }

  /** Returns the only entry that could answer `query`. */
  refFor(query: Query): EntryRef | undefined {
    const kind = kindOf(query);
    if (!kind) return undefined;
    const isList = kind.read === "list";
    const name = isList ? "" : nameIn(query);
    return name === undefined
      ? undefined
      : this.byKey.get(keyFor({ kind, namespace: isList ? "" : query.namespace, name }));
  }

  has(ref: EntryRef): boolean {
    return this.byKey.has(keyFor(ref));
  }

  async read(ref: EntryRef): Promise<Entry | undefined> {
    const stored = await this.table.get(keyFor(ref));
    if (!stored || !this.has(ref)) return undefined;
    const reader = codecFor("json").listReader();
    const items = reader.push(stored.value.subarray(1));
    reader.end();
    return { ...ref, items, kubeletOnly: stored.value.toString("latin1", 0, 1) === "k" };
  }

  /** Permanently removes every entry that the cloud's response to `query` may have made stale. */
  async removeCoveredBy(query: Query): Promise<void> {
    const kind = this.size > 0 ? kindOf(query) : undefined;
    const isWithin = (ref: EntryRef): boolean => ref.kind === kind && (!ref.name || keyMatches(query, ref));
    if (kind) await this.remove([...this.byKey.values()].filter(isWithin));
  }

  async remove(refs: EntryRef[]): Promise<void> {
    if (refs.length === 0) return;
    for (const ref of refs) this.byKey.delete(keyFor(ref));
    this.changed.emit();
    await Promise.all(refs.map((ref) => this.table.delete(keyFor(ref))));
  }

  async clear(): Promise<void> {
    this.byKey.clear();
    this.summary = undefined;
    this.changed.emit();
    await this.table.delete(SUMMARY_KEY);
    await this.table.clear();
  }
}
