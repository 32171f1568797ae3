import { join } from "node:path";
import { InputError } from "../base/errors.js";
import type { Log } from "../base/log.js";
import type { Problems } from "../base/problems.js";
import { Backoff, pause } from "../base/time.js";
import { Catalog } from "./catalog.js";
import { FailedKeys } from "./failed-keys.js";
import { diskStores, type Stores } from "./folder.js";
import { Shelf, type ShelfBounds } from "./shelf.js";
import { noStore, type Store } from "./store.js";
import { VIEW_PREFIX } from "./view-record.js";

export interface StorageFolders {
  cachePath: string;
  rootDir: string;
}

/** Checkpoints that only bookmarks moved, and the Lease, wait this long: flash wears out, and they matter little. */
const LAZY_WRITE_MS = 10 * 60_000;
/** How soon a fault is looked at, and the longest wait between repairs. */
const REPAIR_MS = { first: 500, longest: 8_000 };
const UNWRITABLE = "cache-unwritable";
const SHELF_PREFIX = "r/";

/** The disk under views and shelves: opens it, reports its faults, and repairs them with no restart. */
export class Storage {
  readonly catalog: Catalog;
  readonly failedKeys: FailedKeys;
  private readonly stores: Stores;
  private readonly shelves: { shelf: Shelf; ofCluster: boolean }[] = [];
  private readonly loaded = new Set<Store>();
  /** Whether the last run could not name all that it failed to write. */
  private readonly distrustAll: boolean;

  /** With no folders nothing is kept. */
  constructor(
    readonly folders: StorageFolders | undefined,
    private readonly problems: Problems,
    log: Log,
  ) {
    this.stores = folders ? diskStores(folders.cachePath, log) : { essential: noStore, bulk: noStore };
    this.failedKeys = new FailedKeys(folders && join(folders.rootDir, "failed-keys.json"));
    this.distrustAll = this.failedKeys.overflowed;
    this.catalog = new Catalog(this.stores, this.failedKeys, log);
  }

  /** `ofCluster` records are forgotten when the cloud turns out to be another cluster. */
  shelf(name: string, store: keyof Stores, bounds: ShelfBounds, ofCluster = true): Shelf {
    const shelf = new Shelf(name, this.stores[store], bounds, this.failedKeys);
    this.shelves.push({ shelf, ofCluster });
    return shelf;
  }

  /** Throws only if another hub has the folder. Any other fault leaves the hub proxying, and is reported. */
  async open(): Promise<void> {
    for (const store of Object.values(this.stores)) {
      await this.mend(store).catch((error) => {
        if (error instanceof InputError) throw error;
      });
    }
    this.report();
  }

  get isWritable(): boolean {
    return this.fault === undefined;
  }

  /** Whether all that clients were given is on disk. */
  get isSound(): boolean {
    return this.fault === undefined && !this.failedKeys.overflowed && this.failedKeys.list().length === 0;
  }

  async forgetCluster(): Promise<void> {
    await Promise.all([
      ...this.catalog.all().map((view) => this.catalog.drop(view)),
      ...this.shelves.filter(({ ofCluster }) => ofCluster).map(({ shelf }) => shelf.clear()),
    ]);
  }

  async run(signal: AbortSignal): Promise<void> {
    const unsubscribe = this.failedKeys.changed.add(() => this.report());
    const backoff = new Backoff(REPAIR_MS.first, REPAIR_MS.longest);
    let flushedAt = performance.now();
    while (!signal.aborted) {
      if (this.isSound) backoff.reset();
      await pause(this.isSound ? REPAIR_MS.longest / 4 : backoff.nextMs(), signal);
      if (!this.isSound) await this.repair();
      if (performance.now() - flushedAt < LAZY_WRITE_MS) continue;
      flushedAt = performance.now();
      await this.catalog.flush();
    }
    unsubscribe();
  }

  async close(): Promise<void> {
    await this.catalog.flush();
    for (const store of Object.values(this.stores)) await store.close();
  }

  private get fault(): string | undefined {
    return this.stores.essential.fault ?? this.stores.bulk.fault;
  }

  private async mend(store: Store): Promise<void> {
    if (!this.loaded.has(store) || !store.writable) await store.reopen();
    if (this.loaded.has(store)) return;
    const failed = new Set(this.failedKeys.list().map(({ key }) => key));
    await this.catalog.load(store, (key) => this.distrustAll || failed.has(key));
    if (this.distrustAll) await store.clear(SHELF_PREFIX);
    const records = [...failed].filter((key) => !key.startsWith(VIEW_PREFIX));
    if (records.length > 0) await store.write(records.map((key) => ({ key })));
    this.loaded.add(store);
  }

  private async repair(): Promise<void> {
    for (const store of Object.values(this.stores)) await this.mend(store).catch(() => {});
    await this.catalog.repair();
    for (const { shelf } of this.shelves) await shelf.repair();
    if (this.fault === undefined && Object.values(this.stores).every((store) => this.loaded.has(store))) {
      if (this.catalog.isSaved && this.shelves.every(({ shelf }) => shelf.isSaved)) this.failedKeys.clearOverflow();
      // What an earlier run left is erased by now. Views that kubelet needs stay listed until they are fetched.
      for (const { key, refetch } of this.failedKeys.list()) {
        const pending = refetch || this.catalog.holds(key) || this.shelves.some(({ shelf }) => shelf.holds(key));
        if (!pending) this.failedKeys.clear(key);
      }
    }
    this.report();
  }

  private report(): void {
    if (this.fault === undefined) {
      this.problems.clear(UNWRITABLE);
      return;
    }
    this.problems.report({
      code: UNWRITABLE,
      message: `the cache in ${this.folders?.cachePath} cannot be written: ${this.fault}`,
      cure: "free its disk, mend its permissions or choose another --disk-cache-path; the hub goes on proxying and retries by itself",
    });
  }
}
