/** Imports YurtHub's cache at startup, if it is newer than everything that this hub has seen. */
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { type Log, messageOf, replaceFile } from "../base/index.js";
import { type Cache, NODE_IDENTITY } from "../cache/index.js";
import type { ResourceType } from "../kube/index.js";
import type { RecordTable } from "../storage/index.js";
import type { ImportedCache } from "./imported-cache.js";
import { PODS } from "./kinds.js";
import { importMountedTokens } from "./kubelet-folder.js";
import { BUSY_KINDS, type CacheScan, type ImportSource, importableEntries, scanCache } from "./validation.js";

export interface ImportOptions extends ImportSource {
  imported: ImportedCache;
  cache: Pick<Cache, "catalog" | "drop">;
  /** Whether the hub's own store could be opened. If not, it is unknown which of the two caches is newer. */
  isOwnCacheReadable: boolean;
  tokens: RecordTable;
  /** Whether the operator excludes kubelet's reads of this resource from the disk cache. */
  isExcluded(type: ResourceType, subresource?: string): boolean;
  log: Log;
}

/**
 * Records the newest resourceVersion seen in YurtHub's cache. The file is in the root folder and not in the cache, so
 * that a lost or purged cache is not filled from YurtHub's old files again.
 */
export const MARKER_FILE = "yurthub-import.json";
const MARKER_FORMAT = 1;
/** How many names a message lists before it counts the rest. */
const MAX_LISTED = 10;
const ACCOUNTS = { group: "", version: "v1", resource: "serviceaccounts" };

/** Resolves to whether this node has ever had a YurtHub cache. */
export async function importIfNewer(options: ImportOptions): Promise<boolean> {
  const { imported, cache, log } = options;
  const markerPath = join(options.rootDir, MARKER_FILE);
  const scan = await scanCache(options);
  const markerVersion = await readMarker(markerPath);
  await imported.load();
  if (scan?.otherNodeName) {
    log.warn({ node: scan.otherNodeName }, "YurtHub's cache is another node's, and is not imported");
  } else if (scan && scan.newest > markerVersion && !options.isOwnCacheReadable) {
    log.warn({}, "YurtHub's cache is not imported, as the hub's own cannot be opened; fix that and restart the hub");
  } else if (scan && scan.newest > markerVersion) {
    const own = BUSY_KINDS.flatMap((kind) => cache.catalog.about(NODE_IDENTITY, kind)).map(
      ({ record }) => record.checkpoint,
    );
    if (own.every((checkpoint) => checkpoint < scan.newest)) await copyEntries(options, scan);
    else log.info({}, "YurtHub's cache is no newer than the hub's own, and is not imported");
    try {
      await replaceFile(markerPath, `${JSON.stringify({ version: MARKER_FORMAT, newest: scan.newest })}\n`);
    } catch (error) {
      // Without the marker, a later start could not tell that this import is old.
      await imported.clear();
      await imported.finish({ asOf: 0, gaps: [`nothing is imported, as ${messageOf(error)}`] });
    }
  }
  await imported.remove(imported.refs().filter(({ kind }) => options.isExcluded(kind)));
  return scan !== undefined || markerVersion >= 0 || imported.summary !== undefined;
}

/** Returns the newest resourceVersion that an earlier start saw in YurtHub's cache, or -1. */
async function readMarker(path: string): Promise<number> {
  try {
    const { version, newest } = JSON.parse(await readFile(path, "utf8"));
    if (version > MARKER_FORMAT) return Infinity;
    return Number.isSafeInteger(newest) ? newest : -1;
  } catch {
    return -1;
  }
}

async function copyEntries(options: ImportOptions, { layout, writtenAt }: CacheScan): Promise<void> {
  const { imported, cache, log } = options;
  // The hub's views are from before YurtHub ran, and clients have seen newer state since.
  for (const view of cache.catalog.all()) await cache.drop(view);
  await imported.clear();
  const gaps: string[] = [];
  let objects = 0;
  for await (const entry of importableEntries(options, layout, gaps)) {
    const { kind, namespace, name, items } = entry;
    if (options.isExcluded(kind)) continue;
    if (await imported.add(entry)) objects += items.length;
    else gaps.push(`there is no room for ${[kind.resource, namespace, name].filter(Boolean).join("/")}`);
    if (kind !== PODS || options.isExcluded(ACCOUNTS, "token")) continue;
    const podsWithoutToken = await importMountedTokens(options.kubeletRoot, items, options.tokens);
    if (podsWithoutToken.length > 0) gaps.push(`no real token is mounted in ${truncated(podsWithoutToken).join(", ")}`);
  }
  await imported.finish({ asOf: writtenAt, gaps: truncated(gaps) });
  log.info({ layout, objects, from: options.cachePath }, "imported YurtHub's cache");
}

function truncated(texts: string[]): string[] {
  const more = texts.length - MAX_LISTED;
  return more > 0 ? [...texts.slice(0, MAX_LISTED), `${more} more`] : texts;
}
