import { Emitter } from "../../base/index.js";
import type { Stores } from "../folder.js";
import {
  type FailedKey,
  FailedKeysFile,
  MAX_ENTRY_BYTES,
  MAX_KEYS,
  STALE_COPY_STORES,
  type StaleCopyStore,
} from "./failed-keys-file.js";

/**
 * The records that could not be written, listed in a file outside the store. After a restart their stale copies are not
 * served, because that would take a client back in time.
 */
export class FailedKeys {
  readonly changed = new Emitter();
  /** Set when more keys failed than the list holds: the most severe store in which an unlisted key has a stale copy. */
  private unnamedIn: StaleCopyStore | undefined;
  private readonly entries = new Map<string, FailedKey>();
  private readonly lostViews = new Set<string>();
  private readonly file: FailedKeysFile | undefined;

  /** Without `path`, the list is kept in memory only. */
  constructor(
    path: string | undefined,
    private readonly staleCopyStoreOf: (key: string) => StaleCopyStore,
  ) {
    this.file = path === undefined ? undefined : new FailedKeysFile(path);
    for (const { keys, unnamedIn } of this.file?.read() ?? []) {
      for (const entry of keys) if (this.entries.size < MAX_KEYS) this.entries.set(entry.key, entry);
      if (unnamedIn) this.markUnlisted(unnamedIn);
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

  /** Whether that store may hold stale records that are not listed. */
  mayHaveUnlisted(store: keyof Stores): boolean {
    return rank(this.unnamedIn) >= rank(store);
  }

  list(): FailedKey[] {
    return [...this.entries.values()];
  }

  add(entry: FailedKey): void {
    if (this.insert(entry)) this.save();
  }

  /** Lists lost views. They stay listed until they are fetched again, even once they are erased. */
  addLost(entries: FailedKey[]): void {
    for (const entry of entries) {
      this.entries.delete(entry.key);
      this.insert(entry);
      if (this.entries.has(entry.key)) this.lostViews.add(entry.key);
    }
    if (entries.length > 0) this.save();
  }

  /** Call it when the disk no longer has a copy of the key. */
  erased(key: string): void {
    if (!this.lostViews.has(key)) this.clear(key);
  }

  clear(key: string): void {
    this.lostViews.delete(key);
    if (this.entries.delete(key)) this.save();
  }

  clearOverflow(): void {
    if (!this.overflowed) return;
    this.unnamedIn = undefined;
    this.save();
  }

  /** It is synchronous, because the list must be on disk before a client sees the unsaved state. Faults are rare. */
  save(): void {
    this.file?.write({ keys: this.list(), unnamedIn: this.unnamedIn });
    this.changed.emit();
  }

  /** Returns whether anything changed. */
  private insert(entry: FailedKey): boolean {
    if (this.entries.has(entry.key)) return false;
    if (this.entries.size >= MAX_KEYS) {
      // A less severe key makes room, so that a flood of other failures cannot invalidate kubelet's views.
      const store = this.staleCopyStoreOf(entry.key);
      const lessSevere = this.firstIn(STALE_COPY_STORES.slice(0, rank(store)));
      if (!lessSevere) return this.markUnlisted(store);
      this.markUnlisted(this.staleCopyStoreOf(lessSevere));
      this.entries.delete(lessSevere);
    }
    const fits = Buffer.byteLength(JSON.stringify(entry)) <= MAX_ENTRY_BYTES;
    this.entries.set(entry.key, fits ? entry : { key: entry.key, what: entry.what.slice(0, 100) });
    return true;
  }

  private firstIn(stores: StaleCopyStore[]): string | undefined {
    for (const store of stores)
      for (const key of this.entries.keys()) if (this.staleCopyStoreOf(key) === store) return key;
    return undefined;
  }

  private markUnlisted(store: StaleCopyStore): boolean {
    const isWorse = rank(store) > rank(this.unnamedIn);
    if (isWorse) this.unnamedIn = store;
    return isWorse;
  }
}

function rank(store: StaleCopyStore | undefined): number {
  return store ? STALE_COPY_STORES.indexOf(store) : -1;
}
