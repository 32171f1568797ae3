/** Reads YurtHub's disk cache, and never writes to it. */
import { type Dirent, readFileSync, statSync } from "node:fs";
import { readdir, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { codeOf } from "../base/index.js";
import { apiVersionOf, codecFor, keyOf, MAX_OBJECT_BYTES, type RawObject } from "../kube/index.js";
import type { Kind } from "./kinds.js";

/** The `current` layout names a folder `pods.v1.core`, and the `legacy` layout names it `pods`. */
export type Layout = "current" | "legacy";
export const LAYOUTS: Layout[] = ["current", "legacy"];

/** The objects of one kind that YurtHub cached for one component, such as kubelet. */
export interface Collection {
  /** The key is `namespace/name`. */
  items: Map<string, RawObject>;
  /** The paths, relative to the cache, of objects that have no readable file. */
  unreadable: string[];
  /** The highest resourceVersion, and the latest modification time in ms since 1970. */
  newest: number;
  writtenAt: number;
}

/** YurtHub renames the old file or folder with this prefix while it writes. No object's name has an underscore. */
const BACKUP_PREFIX = /^tmp_/;
/** Names are validated, because they become parts of keys in our store. */
const SAFE_NAME = /^[\w.:-]{1,253}$/;

export function folderName({ group, version, resource }: Kind, layout: Layout): string {
  return layout === "legacy" ? resource : `${resource}.${version}.${group || "core"}`;
}

export async function hasComponent(cachePath: string, component: string): Promise<boolean> {
  return (await stat(join(cachePath, component)).catch(() => undefined))?.isDirectory() ?? false;
}

/**
 * Returns undefined if YurtHub never stored this kind for `component`. A crash can leave both a folder and its `tmp_`
 * backup, and either may be incomplete. So both are read, and the newer version of each object wins.
 */
export async function readCollection(
  cachePath: string,
  component: string,
  kind: Kind,
  layout: Layout,
): Promise<Collection | undefined> {
  const collection: Collection = { items: new Map(), unreadable: [], newest: 0, writtenAt: 0 };
  const failed = new Map<string, string>();

  const addFile = (path: string, expected: { namespace: string; name: string }): void => {
    const read = readObject(join(cachePath, path), kind);
    if (!read || keyOf(read.item) !== keyOf(expected) || !SAFE_NAME.test(expected.namespace + expected.name))
      return void failed.set(keyOf(expected), path);
    const { item, writtenAt } = read;
    if (item.version > (collection.items.get(keyOf(item))?.version ?? 0)) collection.items.set(keyOf(item), item);
    collection.newest = Math.max(collection.newest, item.version);
    collection.writtenAt = Math.max(collection.writtenAt, writtenAt);
  };
  const addFolder = async (path: string, namespace: string): Promise<boolean> => {
    let entries: Dirent[] = [];
    try {
      entries = await readdir(join(cachePath, path), { withFileTypes: true });
    } catch (error) {
      if (codeOf(error) === "ENOENT" && !namespace) return false;
      failed.set(path, path);
    }
    for (const entry of entries) {
      const [inner, name] = [join(path, entry.name), entry.name.replace(BACKUP_PREFIX, "")];
      const wantsFolder = kind.namespaced && !namespace;
      if (wantsFolder && entry.isDirectory()) await addFolder(inner, name);
      else if (!wantsFolder && entry.isFile()) addFile(inner, { namespace, name });
      else failed.set(inner, inner);
    }
    return true;
  };

  const name = folderName(kind, layout);
  const found = [await addFolder(join(component, `tmp_${name}`), ""), await addFolder(join(component, name), "")];
  collection.unreadable = [...failed].flatMap(([key, path]) => (collection.items.has(key) ? [] : path));
  return found.includes(true) ? collection : undefined;
}

/**
 * Reads synchronously, which is much cheaper for thousands of small files. Kubelet's port is waiting for the import,
 * and nothing else runs yet.
 */
function readObject(path: string, kind: Kind): { item: RawObject; writtenAt: number } | undefined {
  try {
    const { size, mtimeMs } = statSync(path);
    if (size > MAX_OBJECT_BYTES) return undefined;
    const read = codecFor("json").readObject(readFileSync(path));
    if (read.kind !== "object" || read.item.version === 0) return undefined;
    const isKind = read.listEnvelope.kind === kind.name && read.listEnvelope.apiVersion === apiVersionOf(kind);
    return isKind ? { item: read.item, writtenAt: mtimeMs } : undefined;
  } catch {
    return undefined;
  }
}

/** Returns the cache paths whose last write or delete failed, from the journal in YurtHub's root folder. */
export async function readErrorKeys(rootDir: string): Promise<string[]> {
  const keys = new Set<string>();
  const journal = await readFile(join(rootDir, "autonomy", "aof"), "utf8").catch(() => "");
  for (const line of journal.split("\n")) {
    try {
      const { Operator, Key } = JSON.parse(line);
      if (Operator === "del") keys.delete(Key);
      else if (typeof Key === "string") keys.add(Key);
    } catch {
      // The last line may be incomplete.
    }
  }
  return [...keys];
}
