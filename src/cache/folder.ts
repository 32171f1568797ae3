import { mkdir, open, readFile, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import type { Log } from "../base/log.js";
import { DiskStore, type Store } from "./store.js";

/** Raise it, with a migration, when an older release could misread what we write. See docs/cache.md. */
export const FORMAT_VERSION = 1;

/** Two stores, so that damage to the large one cannot take along what a reboot depends on. */
export interface Stores {
  essential: Store;
  bulk: Store;
}

/** Opening a store writes out its log, which is at most about this long. */
export const ROOM_TO_REOPEN_BYTES = 2 * 1024 * 1024;

/** The names have dots, as YurtHub takes an undotted folder at this depth for its old layout. */
export function diskStores(cachePath: string, log: Log): Stores {
  const folder = join(cachePath, "edgehub");
  const store = (name: string): Store => {
    let firstOpen = true;
    return new DiskStore(join(folder, name), log, async () => {
      const reopening = !firstOpen;
      firstOpen = false;
      await claimFolder(folder);
      if (reopening) await proveRoom(join(folder, `${name}.probe`));
    });
  };
  return { essential: store("essential.db"), bulk: store("bulk.db") };
}

async function claimFolder(folder: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const file = join(folder, "format");
  const written = Number((await readFile(file, "utf8").catch(() => "")).trim());
  if (written > FORMAT_VERSION) {
    throw new Error(
      `a newer release wrote it (format ${written}, and this one reads ${FORMAT_VERSION}), so it is left untouched`,
    );
  }
  if (written === FORMAT_VERSION) return;
  await writeSynced(`${file}.new`, `${FORMAT_VERSION}\n`);
  await rename(`${file}.new`, file);
}

async function proveRoom(file: string): Promise<void> {
  try {
    await writeSynced(file, Buffer.alloc(ROOM_TO_REOPEN_BYTES));
  } finally {
    await rm(file, { force: true });
  }
}

async function writeSynced(file: string, content: string | Buffer): Promise<void> {
  const handle = await open(file, "w", 0o600);
  try {
    await handle.writeFile(content);
    await handle.datasync();
  } finally {
    await handle.close();
  }
}
