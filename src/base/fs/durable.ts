/** File writes that survive a power cut. A new or renamed file is durable only once its folder is synced too. */
import { closeSync, fsyncSync, mkdirSync, openSync } from "node:fs";
import { mkdir, open, rename, rm, symlink, writeFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";

const PAGE_BYTES = 4096;

export function syncFolder(folder: string): void {
  const descriptor = openSync(folder, "r");
  try {
    fsyncSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** Syncs a file or a folder, off the main thread. */
export async function syncPath(path: string): Promise<void> {
  const handle = await open(path, "r");
  await handle.sync().finally(() => handle.close());
}

export function makeFolder(folder: string): void {
  const first = mkdirSync(resolve(folder), { recursive: true, mode: 0o700 });
  for (let made = resolve(folder); first && made.length >= first.length; made = dirname(made))
    syncFolder(dirname(made));
}

export async function writeSynced(file: string, content: string | Buffer | Iterable<Buffer>): Promise<void> {
  const handle = await open(file, "w", 0o600);
  try {
    await writeFile(handle, content);
    await handle.datasync();
  } finally {
    await handle.close();
  }
}

/**
 * Splits the content of a file that will be updated in place. Linux caches one large write as one unit (a folio), and
 * any later change would write all of it to disk again.
 */
export function* pageByPage(content: Buffer): Generator<Buffer> {
  for (let at = 0; at < content.length; at += PAGE_BYTES) yield content.subarray(at, at + PAGE_BYTES);
}

export async function renameSynced(from: string, to: string): Promise<void> {
  await rename(from, to);
  await syncPath(dirname(to));
}

/** Replaces a file atomically: after a power cut it is wholly old or wholly new. Only its owner may read it. */
export function replaceFile(file: string, content: string | Buffer | Iterable<Buffer>): Promise<void> {
  return replace(file, (temporary) => writeSynced(temporary, content));
}

/** Like `replaceFile`, for a symbolic link. */
export function replaceLink(path: string, target: string): Promise<void> {
  return replace(path, (temporary) => symlink(target, temporary));
}

async function replace(path: string, create: (temporary: string) => Promise<void>): Promise<void> {
  const temporary = `${path}.new`;
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  // A leftover temporary file may have another mode, or be a link to somewhere else.
  await rm(temporary, { force: true });
  await create(temporary);
  await renameSynced(temporary, path);
}
