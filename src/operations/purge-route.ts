/** The hub's side of `edgehub cache purge`. */
import { stat } from "node:fs/promises";
import { type Log, messageOf } from "../base/index.js";
import { type CacheStorage, purgeRunning } from "../cache/index.js";
import { jsonReply, type Route } from "../proxy/index.js";
import { refusal, rootRoute } from "./root-route.js";

export const PURGE_PATH = "/v1/cache/purge";
/** This is several times the size of all keys of the fullest cache. */
const MAX_REQUEST_BYTES = 16 * 1024 * 1024;

export interface PurgeRequest {
  /** The cache folder's ID, so that a wrong port cannot purge another hub's cache. */
  folder: string;
  keys: string[];
}

/** Identifies a folder by device and inode. Unlike its path, these are the same inside and outside a container. */
export async function folderIdOf(cachePath: string): Promise<string> {
  const { dev, ino } = await stat(cachePath, { bigint: true });
  return `${dev}:${ino}`;
}

export function purgeRoute(storage: CacheStorage, log: Log): Route {
  const options = { action: "purge", command: "edgehub cache purge", maxBytes: MAX_REQUEST_BYTES };
  return rootRoute(options, async ({ folder, keys }) => {
    if (!Array.isArray(keys) || keys.some((key) => typeof key !== "string"))
      return refusal(400, "the body is not a purge request", "use `edgehub cache purge`");
    if (!storage.folders || folder !== (await folderIdOf(storage.folders.cachePath)))
      return refusal(409, "the hub on that port has another cache", "give the --serve-port of this cache's hub");
    try {
      await purgeRunning(storage, new Set(keys));
    } catch (error) {
      return refusal(
        500,
        `the hub could not finish the purge: ${messageOf(error)}`,
        "see `edgehub status`, and try again",
      );
    }
    log.info({ records: keys.length }, "purged the cache as asked");
    return jsonReply({ purged: true });
  });
}
