/** The hub's side of `edgehub cache purge`. */
import { stat } from "node:fs/promises";
import type { IncomingMessage } from "node:http";
import { json } from "node:stream/consumers";
import { PeerUsers, plainPortGuard } from "../auth/index.js";
import { type Log, messageOf } from "../base/index.js";
import { type CacheStorage, purgeRunning } from "../cache/index.js";
import { asObject } from "../kube/index.js";
import { jsonReply, type Reply } from "../proxy/index.js";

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

export function purgeRoute(storage: CacheStorage, log: Log): (message: IncomingMessage) => Promise<Reply> {
  // Only root and the hub's user are allowed, since they could delete the files anyway.
  const guard = plainPortGuard(new PeerUsers(), [0, process.geteuid?.() ?? 0]);
  const refusal = (status: number, cause: string, hint: string): Reply => jsonReply({ cause, cure: hint }, status);
  const isAllowed = (message: IncomingMessage): Promise<boolean> =>
    guard(message).then(
      () => true,
      () => false,
    );
  return async (message) => {
    if (!(await isAllowed(message)))
      return refusal(
        403,
        "only root and the hub's user may purge",
        "run `edgehub cache purge` on the node, as one of them",
      );
    const fits = Number(message.headers["content-length"]) <= MAX_REQUEST_BYTES;
    const { folder, keys } = asObject(fits && (await json(message).catch(() => undefined)));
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
  };
}
