/** Reads the small files that a user names, such as a kubeconfig or a key. A failure is an `InputError`. */
import { readFileSync, type Stats, statSync } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import iconv from "iconv-lite";
import { codeOf, InputError } from "../errors.js";

/** This is far above any kubeconfig or CA bundle. It keeps a wrong path from filling the memory. */
const MAX_FILE_BYTES = 8 * 1024 * 1024;

const REASONS: Record<string, string> = {
  ENOENT: "it does not exist",
  ENOTDIR: "it does not exist",
  EACCES: "this user may not read it",
  ELOOP: "its symbolic links form a loop",
};

/** `what` names the file's role in the error message, and `hint` says what to do about it. */
export async function readSmallFile(path: string, what: string, hint: string): Promise<Buffer> {
  try {
    assertSmallFile(await stat(path), MAX_FILE_BYTES);
    return await readFile(path);
  } catch (error) {
    throw cannotRead(error, `${what} ${path}`, hint);
  }
}

export async function readTextFile(path: string, what: string, hint: string): Promise<string> {
  return decodeText(await readSmallFile(path, what, hint));
}

/** Use this only before a command starts its work, because a slow disk would block every request. */
export function readTextFileSync(path: string, what: string, hint: string, maxBytes: number): string {
  try {
    assertSmallFile(statSync(path), maxBytes);
    return decodeText(readFileSync(path));
  } catch (error) {
    throw cannotRead(error, `${what} ${path}`, hint);
  }
}

/** Decodes UTF-8 or UTF-16 of either byte order, with or without a byte order mark. Line ends become `\n`. */
export function decodeText(bytes: Buffer): string {
  // UTF-8 text has neither of these bytes. In UTF-16, a byte order mark or an ASCII character has one of them.
  const isUtf16 = bytes.subarray(0, 2).some((byte) => byte === 0x00 || byte === 0xff);
  return iconv.decode(bytes, isUtf16 ? "utf-16" : "utf-8").replace(/\r\n?/g, "\n");
}

class UnsuitableFile extends Error {}

function assertSmallFile(file: Stats, maxBytes: number): void {
  if (!file.isFile()) throw new UnsuitableFile(file.isDirectory() ? "it is a folder" : "it is not a regular file");
  if (file.size > maxBytes) throw new UnsuitableFile("it is too large");
}

function cannotRead(error: unknown, file: string, hint: string): InputError {
  const cause = error instanceof UnsuitableFile ? error.message : (codeOf(error) ?? "the path is not valid");
  return new InputError(`cannot read ${file}: ${REASONS[cause] ?? cause}`, hint);
}
