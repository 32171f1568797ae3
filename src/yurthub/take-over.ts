/** Imports YurtHub's cache at a start, if it is newer than all that this hub has known. */
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { type Log, messageOf, replaceFile } from "../base/index.js";
import { type Cache, NODE_IDENTITY } from "../cache/index.js";
import type { ResourceType } from "../kube/index.js";
import type { RecordTable } from "../storage/index.js";
import type { Imported } from "./imported.js";
import { PODS } from "./kinds.js";
import { keepMountedTokens } from "./kubelet-folder.js";
import { CLOCKS, type Glance, glanceAt, type Places, survey } from "./survey.js";

export interface TakeOverOptions extends Places {
  imported: Imported;
  cache: Pick<Cache, "catalog" | "drop">;
  /** Whether the hub's own store could be opened. If not, no one can tell which of the two caches is newer. */
  knowsOwn: boolean;
  tokens: RecordTable;
  /** Whether the operator keeps kubelet's reads of this off the disk. */
  isExcluded(type: ResourceType, subresource?: string): boolean;
  log: Log;
}

/** In the root folder, so that a cache that was lost or purged is not filled from YurtHub's old files again. */
export const MARK_FILE = "yurthub-import.json";
const MARK_VERSION = 1;
/** Enough to act on. */
const MAX_NAMED = 10;
const ACCOUNTS = { group: "", version: "v1", resource: "serviceaccounts" };

/** Resolves to whether this node has ever had a cache of YurtHub's. */
export async function takeOver(options: TakeOverOptions): Promise<boolean> {
  const { imported, cache, log } = options;
  const markPath = join(options.rootDir, MARK_FILE);
  const [glance, marked] = [await glanceAt(options), await readMark(markPath), await imported.load()];
  if (glance?.ofOtherNode) {
    log.warn({ node: glance.ofOtherNode }, "YurtHub's cache is another node's, and is not imported");
  } else if (glance && glance.newest > marked && !options.knowsOwn) {
    log.warn({}, "YurtHub's cache is not imported, as the hub's own cannot be opened; mend that and restart the hub");
  } else if (glance && glance.newest > marked) {
    const own = CLOCKS.flatMap((kind) => cache.catalog.about(NODE_IDENTITY, kind)).map(
      ({ record }) => record.checkpoint,
    );
    if (own.every((checkpoint) => checkpoint < glance.newest)) await copy(options, glance);
    else log.info({}, "YurtHub's cache is no newer than the hub's own, and is not imported");
    try {
      await replaceFile(markPath, `${JSON.stringify({ version: MARK_VERSION, newest: glance.newest })}\n`);
    } catch (error) {
      // With no mark, a later start could not tell that this copy is old.
      await imported.clear();
      await imported.finish({ asOf: 0, gaps: [`nothing is imported, as ${messageOf(error)}`] });
    }
  }
  await imported.retire(imported.slots().filter(({ kind }) => options.isExcluded(kind)));
  return glance !== undefined || marked >= 0 || imported.summary !== undefined;
}

/** The newest resourceVersion that an earlier start saw in YurtHub's cache, or -1. */
async function readMark(path: string): Promise<number> {
  try {
    const { version, newest } = JSON.parse(await readFile(path, "utf8"));
    if (version > MARK_VERSION) return Infinity;
    return Number.isSafeInteger(newest) ? newest : -1;
  } catch {
    return -1;
  }
}

async function copy(options: TakeOverOptions, { layout, writtenAt }: Glance): Promise<void> {
  const { imported, cache, log } = options;
  // They are from before YurtHub ran, and clients have seen newer since.
  for (const view of cache.catalog.all()) await cache.drop(view);
  await imported.clear();
  const gaps: string[] = [];
  let objects = 0;
  for await (const entry of survey(options, layout, gaps)) {
    const { kind, namespace, name, items } = entry;
    if (options.isExcluded(kind)) continue;
    if (await imported.add(entry)) objects += items.length;
    else gaps.push(`there is no room for ${[kind.resource, namespace, name].filter(Boolean).join("/")}`);
    if (kind !== PODS || options.isExcluded(ACCOUNTS, "token")) continue;
    const lacking = await keepMountedTokens(options.kubeletRoot, items, options.tokens);
    if (lacking.length > 0) gaps.push(`no real token is mounted in ${firstOf(lacking).join(", ")}`);
  }
  await imported.finish({ asOf: writtenAt, gaps: firstOf(gaps) });
  log.info({ layout, objects, from: options.cachePath }, "imported YurtHub's cache");
}

function firstOf(texts: string[]): string[] {
  const more = texts.length - MAX_NAMED;
  return more > 0 ? [...texts.slice(0, MAX_NAMED), `${more} more`] : texts;
}
