/** The layout of the cache folder, and the two stores in it. */
import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { makeFolder, replaceFile, writeSynced } from "../base/index.js";
import { DiskStore } from "./disk-store.js";
import { type Store, StoreFault } from "./store.js";

/** Raise it, with a migration, when an older release could misread what we write. See docs/internals/cache.md. */
const FORMAT_VERSION = 1;
/** The version is written twice, so that one flipped bit cannot look like a newer release. */
const FORMAT_TEXT = { number: `${FORMAT_VERSION}\n`, words: `Edge Hub's cache, format ${FORMAT_VERSION}\n` };

/** There are two stores, so that damage to the large one cannot destroy what a reboot depends on. */
export interface Stores {
  essential: Store;
  bulk: Store;
}

/** Wraps the store in `folder`, as encryption does. */
export type WrapStore = (store: Store, folder: string) => Store;

/** Opening a store writes out its log, which is at most about this long. */
export const ROOM_TO_REOPEN_BYTES = 2 * 1024 * 1024;

export const STORE_NAMES = ["essential", "bulk"] as const;

export interface CacheLayout {
  parent: string;
  stores: { name: keyof Stores; folder: string; manifestFile: string }[];
  /** Writes nothing, and throws if a newer release wrote the cache. */
  assertOurs(): Promise<void>;
}

export function cacheLayout(cachePath: string): CacheLayout {
  const parent = join(cachePath, "edgehub");
  return {
    parent,
    stores: STORE_NAMES.map((name) => filesOf(parent, name)),
    assertOurs: async () => assertKnownFormat(await formatIn(parent), cachePath),
  };
}

export function diskStores(cachePath: string, wrap: WrapStore = (store) => store): Stores {
  const { parent, assertOurs } = cacheLayout(cachePath);
  const store = (name: keyof Stores): Store => {
    const { folder, manifestFile } = filesOf(parent, name);
    let firstOpen = true;
    const prepare = async (): Promise<void> => {
      const reopening = !firstOpen;
      firstOpen = false;
      makeFolder(parent);
      const text = FORMAT_TEXT.number + FORMAT_TEXT.words;
      if ((await formatIn(parent)) !== text) await replaceFile(join(parent, "format"), text);
      if (reopening) await assertFreeSpace(`${folder}.probe`);
    };
    const syncsAtOnce = name === "essential";
    return wrap(new DiskStore({ folder, manifestFile, syncsAtOnce, assertOurs, prepare }), folder);
  };
  return { essential: store("essential"), bulk: store("bulk") };
}

/** The names have dots, as YurtHub takes an undotted folder at this depth for its old layout. */
function filesOf(parent: string, name: keyof Stores): CacheLayout["stores"][number] {
  return { name, folder: join(parent, `${name}.db`), manifestFile: join(parent, `${name}.receipts`) };
}

function formatIn(parent: string): Promise<string> {
  return readFile(join(parent, "format"), "utf8").catch(() => "");
}

function assertKnownFormat(text: string, cachePath: string): void {
  const written = Number(text.split("\n", 1)[0]);
  if (!(written > FORMAT_VERSION) || text.endsWith(FORMAT_TEXT.words)) return;
  throw new StoreFault({
    code: "cache-too-new",
    message: `the cache in ${cachePath} is left untouched: a newer release wrote it (format ${written}, and this one reads ${FORMAT_VERSION})`,
    hint: "go back to that release, or remove the cache or choose another --disk-cache-path; until then the hub works from memory",
  });
}

async function assertFreeSpace(file: string): Promise<void> {
  try {
    await writeSynced(file, Buffer.alloc(ROOM_TO_REOPEN_BYTES));
  } finally {
    await rm(file, { force: true }).catch(() => {});
  }
}
