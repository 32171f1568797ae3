import { statfs } from "node:fs/promises";
import { ROOM_TO_REOPEN_BYTES } from "../storage/index.js";
import type { Storage } from "../cache/index.js";
import type { Obstacle } from "./readiness-issues.js";

export type StoreHealth = Pick<Storage, "folders" | "isSound" | "isWritable" | "failedKeys">;

/** The status names only so many failed keys. The metric counts them all. */
const MOST_NAMED = 20;

export async function diskObstacles(storage: StoreHealth): Promise<Obstacle[]> {
  const path = storage.folders?.cachePath ?? "";
  const cure = `free or mend the disk of ${path}; the hub then catches up by itself`;
  const obstacle = (code: string, message: string): Obstacle => ({ code, message, cure, weight: "blocks" });
  const obstacles: Obstacle[] = [];
  // Even if no write has failed yet: the next change would be lost to a reboot.
  if ((await freeBytes(path)) < ROOM_TO_REOPEN_BYTES) obstacles.push(obstacle("disk-full", "the cache's disk is full"));
  if (storage.isSound) return obstacles;

  const { failedKeys } = storage;
  if (!storage.isWritable) obstacles.push(obstacle("cache-unwritable", "the cache cannot be written"));
  if (failedKeys.overflowed) obstacles.push(obstacle("failed-key", "more writes failed than can be listed"));
  const failed = [...new Set(failedKeys.list().map(({ what }) => what))].slice(0, MOST_NAMED);
  return [...obstacles, ...failed.map((what) => obstacle("failed-key", `${what} is not current on disk`))];
}

/** Infinite where the file system does not tell. */
async function freeBytes(path: string): Promise<number> {
  const disk = await statfs(path).catch(() => undefined);
  if (!disk?.blocks) return Infinity;
  return (process.getuid?.() === 0 ? disk.bfree : disk.bavail) * disk.bsize;
}
