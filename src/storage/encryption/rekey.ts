/** Re-encrypts a closed cache with the current key, and leaves no file that is plain or uses another key. */
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { dirname } from "node:path";
import { InputError, messageOf, syncPath } from "../../base/index.js";
import { cacheLayout } from "../folder.js";
import { finishSalvage, salvage } from "../integrity/salvage.js";
import { loadWriteManifest } from "../integrity/write-manifest.js";
import { assertUnused } from "../leveldb/database.js";
import { verifyStore } from "../leveldb/verify.js";
import { type Keyring, keyIdOf, NO_KEY } from "./keyring.js";
import { assertUnlocks, readLabel, writeLabel } from "./label.js";

export interface Rekeyed {
  /** How many records were rewritten. */
  records: number;
  /** Why some old records remain. The cache still works. */
  fault?: string;
}

/** Throws for a wrong key, or if another hub has the cache. A store that is not done in `limitMs` stays as it was. */
export async function rekeyCache(cachePath: string, keyring: Keyring, limitMs = Infinity): Promise<Rekeyed> {
  const deadline = performance.now() + limitMs;
  const { stores, assertOurs } = cacheLayout(cachePath);
  const result: Rekeyed = { records: 0 };
  try {
    await assertOurs();
  } catch {
    return result;
  }
  for (const { folder } of stores) await assertUnlocks(keyring, existsSync(folder) ? folder : `${folder}.new`);
  for (const { folder, manifestFile } of stores) {
    try {
      await finishSalvage(folder);
      if (!(await usesOnlyCurrentKey(keyring, folder)))
        result.records += await rewrite(folder, manifestFile, keyring, deadline);
      // This also cleans up after an earlier run that was killed just before this step.
      if (keyring.currentId !== NO_KEY && !(await usesOnlyCurrentKey(keyring, `${folder}.damaged`)))
        await removeCopies(folder);
    } catch (error) {
      if (error instanceof InputError) throw error;
      if (existsSync(folder)) result.fault ??= messageOf(error);
    }
  }
  return result;
}

/** Removes what a salvage has left beside a store. */
export async function removeCopies(folder: string): Promise<void> {
  const copies = [`${folder}.damaged`, `${folder}.new`].filter((copy) => existsSync(copy));
  for (const copy of copies) await rm(copy, { recursive: true, force: true });
  if (copies.length > 0) await syncPath(dirname(folder));
}

async function usesOnlyCurrentKey({ currentId }: Keyring, folder: string): Promise<boolean> {
  return (await readLabel(folder)).join() === currentId;
}

/** Writes new files, because LevelDB may keep a replaced value indefinitely. */
async function rewrite(folder: string, manifestFile: string, keyring: Keyring, deadline: number): Promise<number> {
  const label = (at: string): Promise<void> => writeLabel(at, [keyring.currentId]);
  const verification = await verifyStore(folder);
  if (verification.tables.length + verification.logs.length === 0) return label(folder).then(() => 0);
  await assertUnused(folder);
  let records = 0;
  await salvage(folder, verification, await loadWriteManifest(manifestFile), {
    recode(key, stored) {
      keyring.assertHas(keyIdOf(stored), folder);
      if (performance.now() > deadline) throw new Error(`${folder} is too large to be rewritten during a start`);
      const value = keyring.decrypt(key, stored);
      records++;
      return value && keyring.encrypt(key, value);
    },
    finish: label,
  });
  await removeCopies(folder);
  return records;
}
