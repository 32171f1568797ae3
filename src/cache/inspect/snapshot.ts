/** Reads the cache from its files. It takes no lock and writes nothing, so it works while a hub is running. */
import { existsSync } from "node:fs";
import { InputError, messageOf } from "../../base/index.js";
import { queryPath, type RawObject } from "../../kube/index.js";
import {
  assertUnlocks,
  cacheLayout,
  type Keyring,
  keyIdOf,
  loadWriteManifest,
  namesIn,
  openToRead,
  type Records,
  StoreFault,
  type Stores,
  TABLE_PREFIX,
  TIME_BYTES,
  VIEW_PREFIX,
  type Visit,
  verifyChecksum,
} from "../../storage/index.js";
import { parseLoss } from "../persistence/losses.js";
import { readItems } from "../persistence/view-disk.js";
import { decodeRecord, type ViewRecord } from "../views/view-record.js";

export interface StoredView {
  key: string;
  store: keyof Stores;
  record: ViewRecord;
  /** Throws unless the objects match the record's totals. */
  items(): Promise<Map<string, RawObject>>;
}

export interface StoredTableRecord {
  key: string;
  store: keyof Stores;
  table: string;
  bytes: number;
  read(): Promise<Buffer | undefined>;
}

export interface Snapshot {
  views: StoredView[];
  records: StoredTableRecord[];
  /** The IDs of the encryption keys that its records use. */
  keys: Set<string>;
  /** Describes what is damaged or lost. */
  damage: string[];
  close(): Promise<void>;
}

/** A running hub may be in the middle of a write or a compaction, so damage counts only if every attempt sees it. */
const MAX_ATTEMPTS = 4;

/** Throws unless there is a cache that this release can read and change. */
export async function assertCacheIn(cachePath: string): Promise<void> {
  const { parent, assertOurs } = cacheLayout(cachePath);
  const names = await namesIn(parent).catch((error) => {
    throw new InputError(`cannot read the cache: ${messageOf(error)}`, "run this as the hub's user, or as root");
  });
  if (names.length === 0) throw new InputError(`there is no cache in ${cachePath}`, "give the hub's --disk-cache-path");
  await assertOurs().catch((error) => {
    throw error instanceof StoreFault ? new InputError(error.message, "use that release's edgehub") : error;
  });
}

export async function takeSnapshot(cachePath: string, keyring: Keyring): Promise<Snapshot> {
  await assertCacheIn(cachePath);
  let persistent: string[] | undefined;
  for (let attempt = 1; ; attempt++) {
    const snapshot = await readOnce(cachePath, keyring).catch((error) => {
      if (error instanceof InputError) throw error;
      throw new InputError(`cannot read the cache: ${messageOf(error)}`, "check its disk, and this user's permissions");
    });
    const before: string[] | undefined = persistent;
    persistent = snapshot.damage.filter((text) => before?.includes(text) ?? true);
    if (snapshot.damage.length === 0 || attempt === MAX_ATTEMPTS) return { ...snapshot, damage: persistent };
    await snapshot.close();
  }
}

async function readOnce(cachePath: string, keyring: Keyring): Promise<Snapshot> {
  const opened: Records[] = [];
  const close = async (): Promise<void> => void (await Promise.all(opened.map((records) => records.close())));
  const snapshot: Snapshot = { views: [], records: [], keys: new Set(), damage: [], close };
  for (const { name: store, folder: usual, manifestFile } of cacheLayout(cachePath).stores) {
    const folder = existsSync(usual) ? usual : `${usual}.new`;
    const note = (text: string): number => snapshot.damage.push(`${store}: ${text}`);
    await assertUnlocks(keyring, folder);
    // The manifest is read first because it is written last, so it cannot be ahead of the store.
    const manifest = await loadWriteManifest(manifestFile);
    const files = await openToRead(folder, manifest);
    if (!files) {
      if (manifest.entries.size > 0) note("its files are gone");
      continue;
    }
    const { records, audit, damage } = files;
    opened.push(records);
    damage.forEach(note);
    if (!manifest.isWhole) note("its write manifest is missing or damaged");
    for (const [key, lostNote] of audit.lost) {
      const loss = parseLoss(lostNote);
      note(`the last state of ${loss ? queryPath(loss.spec.query) : key} is lost`);
    }

    const plain = (key: string, checksummed: Buffer | undefined): Buffer | undefined => {
      const stored = verifyChecksum(key, checksummed)?.value;
      if (!stored) return undefined;
      keyring.assertHas(keyIdOf(stored), folder);
      snapshot.keys.add(keyIdOf(stored));
      return keyring.decrypt(key, stored);
    };
    const scan = async (prefix: string, visit: Visit): Promise<void> => {
      for await (const step of records.under(prefix))
        for (const [key, checksummed] of step) visit(key, plain(key, checksummed), 0);
    };
    await scan(VIEW_PREFIX, (key, value) => {
      if (!audit.current.has(key)) return;
      const record = value && decodeRecord(value);
      if (record) snapshot.views.push({ key, store, record, items: () => readItems({ scan }, record) });
      else note(`the record ${key} cannot be read`);
    });
    await scan(TABLE_PREFIX, (key, value) => {
      if (!audit.current.has(key)) return;
      const read = async (): Promise<Buffer | undefined> => plain(key, await records.get(key))?.subarray(TIME_BYTES);
      if (value)
        snapshot.records.push({ key, store, table: key.split("/")[1] ?? "", bytes: value.length - TIME_BYTES, read });
      else note(`the record ${key} cannot be read`);
    });
  }
  return snapshot;
}
