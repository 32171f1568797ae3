/** A file's name is part of its folder, and survives a power cut only once that folder is synced. */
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

/** For a file that is later changed in place. Linux keeps one large write as one unit, which any change dirties whole. */
export function* pageByPage(content: Buffer): Generator<Buffer> {
  for (let at = 0; at < content.length; at += PAGE_BYTES) yield content.subarray(at, at + PAGE_BYTES);
}

export async function renameSynced(from: string, to: string): Promise<void> {
  await rename(from, to);
  await syncPath(dirname(to));
}

/** After a power cut the file is the old one or the new one, whole. Only its owner may read it. */
export function replaceFile(file: string, content: string | Buffer | Iterable<Buffer>): Promise<void> {
  return replace(file, (draft) => writeSynced(draft, content));
}

/** As `replaceFile`, for a symbolic link. */
export function replaceLink(path: string, target: string): Promise<void> {
  return replace(path, (draft) => symlink(target, draft));
}

async function replace(path: string, make: (draft: string) => Promise<void>): Promise<void> {
  const draft = `${path}.new`;
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  // An old draft may have another mode, or be a link to somewhere else.
  await rm(draft, { force: true });
  await make(draft);
  await renameSynced(draft, path);
}
