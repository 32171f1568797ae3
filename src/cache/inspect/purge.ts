/** Removes views and records by their keys, and leaves no trace of them in the stores' files. */
import { rm } from "node:fs/promises";
import { InputError } from "../../base/index.js";
import {
  assertUnused,
  cacheLayout,
  diskStores,
  EncryptedStore,
  type Keyring,
  removeCopies,
  type Store,
  TABLE_PREFIX,
  VIEW_PREFIX,
} from "../../storage/index.js";
import type { CacheStorage } from "../persistence/cache-storage.js";
import { collectGarbage, eraseView, markedGenerations } from "../persistence/view-disk.js";
import { decodeRecord } from "../views/view-record.js";

/** Whether a hub has the cache open. */
export async function isInUse(cachePath: string): Promise<boolean> {
  try {
    for (const { folder } of cacheLayout(cachePath).stores) await assertUnused(folder);
    return false;
  } catch (error) {
    if (error instanceof InputError) return true;
    throw error;
  }
}

/** Purges from inside a running hub. Watches on those views end, and their clients list again. */
export async function purgeRunning(storage: CacheStorage, keys: Set<string>): Promise<void> {
  const { catalog, stores } = storage;
  await Promise.all(catalog.all().map((view) => keys.has(view.key) && catalog.drop(view)));
  for (const key of keys) if (key.startsWith(TABLE_PREFIX)) await storage.deleteRecord(key);
  for (const store of Object.values(stores)) await store.compact();
}

export async function purgeStopped(cachePath: string, keyring: Keyring, keys: Set<string>): Promise<void> {
  const stores: Store[] = Object.values(
    diskStores(cachePath, (store, folder) => new EncryptedStore(store, folder, keyring)),
  );
  try {
    for (const store of stores) {
      // Only the hub can drop the views that a loss outdates, and writing to the store would hide the loss from it.
      if ((await store.open())?.lost.size) throw new Error("it has lost records");
    }
    for (const store of stores) {
      await store.acceptWrites();
      await purgeStore(store, keys);
    }
  } finally {
    for (const store of stores) await store.close();
  }
}

async function purgeStore(store: Store, keys: Set<string>): Promise<void> {
  for (const key of keys) {
    const value = store.mayHold(key) && (await store.get(key));
    if (!value) continue;
    const record = key.startsWith(VIEW_PREFIX) ? decodeRecord(value) : undefined;
    await (record ? eraseView(key, { store, generation: record.generation }) : store.write([{ key }]));
  }
  for (const generation of await markedGenerations(store)) await collectGarbage({ store, generation });
  await store.compact();
}

/** Deletes a stopped hub's stores, for a cache that cannot be read. */
export async function removeStores(cachePath: string): Promise<void> {
  for (const { folder, manifestFile } of cacheLayout(cachePath).stores) {
    await removeCopies(folder);
    await rm(folder, { recursive: true, force: true });
    await rm(manifestFile, { force: true });
  }
}
