/** The cache as its files stand. It takes no lock and writes nothing, so a hub may be running or not. */
import { existsSync } from "node:fs";
import { InputError, messageOf } from "../../base/index.js";
import { queryPath, type RawObject } from "../../kube/index.js";
import {
  assertUnlocks,
  cacheLayout,
  evidenceIn,
  type Keyring,
  keyIdOf,
  namesIn,
  openToRead,
  type Records,
  StoreFault,
  type Stores,
  type Visit,
  verifyChecksum,
} from "../../storage/index.js";
import { lossIn } from "../persistence/losses.js";
import { readItems } from "../persistence/view-disk.js";
import { decodeRecord, VIEW_PREFIX, type ViewRecord } from "../views/view-record.js";

export interface HeldView {
  key: string;
  store: keyof Stores;
  record: ViewRecord;
  /** Throws unless they are those that the record counted. */
  items(): Promise<Map<string, RawObject>>;
}

export interface HeldRecord {
  key: string;
  store: keyof Stores;
  table: string;
  bytes: number;
  read(): Promise<Buffer | undefined>;
}

export interface Snapshot {
  views: HeldView[];
  records: HeldRecord[];
  /** The IDs of the keys that its records are under. */
  keys: Set<string>;
  /** For people: what is damaged or lost. */
  damage: string[];
  close(): Promise<void>;
}

export const TABLE_PREFIX = "r/";
/** Before a shelf's value stands the time at which it was saved. */
const TIME_BYTES = 8;
/** A running hub may be caught in the middle of a write or a compaction. Damage is what all readings show. */
const READINGS = 4;

/** Throws unless this release may read and change what lies there. */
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
  let lasting: string[] | undefined;
  for (let reading = 1; ; reading++) {
    const snapshot = await readOnce(cachePath, keyring).catch((error) => {
      if (error instanceof InputError) throw error;
      throw new InputError(`cannot read the cache: ${messageOf(error)}`, "check its disk, and this user's rights");
    });
    const before: string[] | undefined = lasting;
    lasting = snapshot.damage.filter((text) => before?.includes(text) ?? true);
    if (snapshot.damage.length === 0 || reading === READINGS) return { ...snapshot, damage: lasting };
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
    // Receipts first, as the store is written first.
    const evidence = await evidenceIn(manifestFile);
    const files = await openToRead(folder, evidence);
    if (!files) {
      if (evidence.receipts.size > 0) note("its files are gone");
      continue;
    }
    const { records, audit, damage } = files;
    opened.push(records);
    damage.forEach(note);
    if (!evidence.isWhole) note("its receipts are missing or damaged");
    for (const [key, said] of audit.lost) {
      const loss = lossIn(said);
      note(`the last state of ${loss ? queryPath(loss.spec.query) : key} is lost`);
    }

    const plain = (key: string, sealed: Buffer | undefined): Buffer | undefined => {
      const stored = verifyChecksum(key, sealed)?.value;
      if (!stored) return undefined;
      keyring.assertHas(keyIdOf(stored), folder);
      snapshot.keys.add(keyIdOf(stored));
      return keyring.decrypt(key, stored);
    };
    const scan = async (prefix: string, visit: Visit): Promise<void> => {
      for await (const step of records.under(prefix))
        for (const [key, sealed] of step) visit(key, plain(key, sealed), 0);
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
