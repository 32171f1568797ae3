import { Emitter } from "../../base/index.js";
import type { Stores } from "../folder.js";
import { FailedKeysFile, MAX_ENTRY, MAX_KEYS } from "./failed-keys-file.js";

/** A record whose copy on disk is older than what clients were given. */
export interface FailedKey {
  /** Its key in the store. */
  key: string;
  /** For people: a view's path, or the kind of record. */
  what: string;
  /** Lets a view that kubelet needs be fetched again after a restart. */
  refetch?: unknown;
}

/** Where a key's outdated copy may lie, from the least harm in not naming it to the most. */
export const HOLDERS = ["none", "bulk", "essential"] as const;
export type Holder = (typeof HOLDERS)[number];

/**
 * What could not be written, kept apart from the store. After a restart these records are not served, since
 * that would take a client back in time.
 */
export class FailedKeys {
  readonly changed = new Emitter();
  /** Set when more failed than can be named: the worst place in which an unnamed one has a copy. */
  private unnamedIn: Holder | undefined;
  private readonly entries = new Map<string, FailedKey>();
  private readonly wanted = new Set<string>();
  private readonly file: FailedKeysFile | undefined;

  /** With no file the list lives in memory alone. */
  constructor(
    path: string | undefined,
    private readonly holderOf: (key: string) => Holder,
  ) {
    this.file = path === undefined ? undefined : new FailedKeysFile(path);
    for (const { keys, unnamedIn } of this.file?.read() ?? []) {
      for (const entry of keys) if (this.entries.size < MAX_KEYS) this.entries.set(entry.key, entry);
      if (unnamedIn) this.leaveUnnamed(unnamedIn);
    }
    if (this.file?.needsWriting) this.save();
  }

  get overflowed(): boolean {
    return this.unnamedIn !== undefined;
  }

  /** Why the list itself is not on disk. */
  get fault(): string | undefined {
    return this.file?.fault;
  }

  /** Whether any record in that store might be an outdated one that the list does not name. */
  doubts(store: keyof Stores): boolean {
    return rank(this.unnamedIn) >= rank(store);
  }

  list(): FailedKey[] {
    return [...this.entries.values()];
  }

  add(entry: FailedKey): void {
    if (this.enter(entry)) this.save();
  }

  /** Lists views that are lost, until they are fetched again. */
  want(entries: FailedKey[]): void {
    for (const entry of entries) {
      this.entries.delete(entry.key);
      this.enter(entry);
      if (this.entries.has(entry.key)) this.wanted.add(entry.key);
    }
    if (entries.length > 0) this.save();
  }

  /** The disk has no copy any more. */
  erased(key: string): void {
    if (!this.wanted.has(key)) this.clear(key);
  }

  clear(key: string): void {
    this.wanted.delete(key);
    if (this.entries.delete(key)) this.save();
  }

  clearOverflow(): void {
    if (!this.overflowed) return;
    this.unnamedIn = undefined;
    this.save();
  }

  /** Synchronous, since it must be on disk before a client sees the state that is not. Faults are rare. */
  save(): void {
    this.file?.write({ keys: this.list(), unnamedIn: this.unnamedIn });
    this.changed.emit();
  }

  /** Says whether anything changed. */
  private enter(entry: FailedKey): boolean {
    if (this.entries.has(entry.key)) return false;
    if (this.entries.size >= MAX_KEYS) {
      // So that a flood of other failures cannot cast doubt on kubelet's views.
      const holder = this.holderOf(entry.key);
      const lesser = this.firstIn(HOLDERS.slice(0, rank(holder)));
      if (!lesser) return this.leaveUnnamed(holder);
      this.leaveUnnamed(this.holderOf(lesser));
      this.entries.delete(lesser);
    }
    const fits = Buffer.byteLength(JSON.stringify(entry)) <= MAX_ENTRY;
    this.entries.set(entry.key, fits ? entry : { key: entry.key, what: entry.what.slice(0, 100) });
    return true;
  }

  private firstIn(holders: Holder[]): string | undefined {
    for (const holder of holders) for (const key of this.entries.keys()) if (this.holderOf(key) === holder) return key;
    return undefined;
  }

  private leaveUnnamed(holder: Holder): boolean {
    const isWorse = rank(holder) > rank(this.unnamedIn);
    if (isWorse) this.unnamedIn = holder;
    return isWorse;
  }
}

function rank(holder: Holder | undefined): number {
  return holder ? HOLDERS.indexOf(holder) : -1;
}
