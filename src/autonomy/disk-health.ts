import { statfs } from "node:fs/promises";
import type { CacheStorage } from "../cache/index.js";
import { ROOM_TO_REOPEN_BYTES } from "../storage/index.js";
import type { ReadinessIssue } from "./readiness-issues.js";

export type StoreHealth = Pick<CacheStorage, "folders" | "isHealthy" | "isWritable" | "failedKeys">;

/** Bounds the failed keys that the status lists. The metric counts them all. */
const MAX_LISTED_KEYS = 20;

export async function diskIssues(storage: StoreHealth): Promise<ReadinessIssue[]> {
  const path = storage.folders?.cachePath ?? "";
  const hint = `free space on, or repair, the disk of ${path}; the hub then catches up by itself`;
  const issue = (code: string, message: string): ReadinessIssue => ({ code, message, hint, severity: "blocking" });
  const issues: ReadinessIssue[] = [];
  // A full disk blocks even before a write fails, because a reboot would lose the next change.
  if ((await freeBytes(path)) < ROOM_TO_REOPEN_BYTES) issues.push(issue("disk-full", "the cache's disk is full"));
  if (storage.isHealthy) return issues;

  const { failedKeys } = storage;
  if (!storage.isWritable) issues.push(issue("cache-unwritable", "the cache cannot be written"));
  if (failedKeys.overflowed) issues.push(issue("failed-key", "more writes failed than can be listed"));
  const failed = [...new Set(failedKeys.list().map(({ what }) => what))].slice(0, MAX_LISTED_KEYS);
  return [...issues, ...failed.map((what) => issue("failed-key", `${what} is not current on disk`))];
}

/** Returns Infinity if the file system does not report its size. */
async function freeBytes(path: string): Promise<number> {
  const disk = await statfs(path).catch(() => undefined);
  if (!disk?.blocks) return Infinity;
  return (process.getuid?.() === 0 ? disk.bfree : disk.bavail) * disk.bsize;
}
