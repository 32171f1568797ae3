import { readFile, stat } from "node:fs/promises";
import { codeOf, InputError } from "../errors.js";

/** Far above any kubeconfig or CA bundle; it keeps a mistaken path from filling the memory. */
const MAX_FILE_BYTES = 8 * 1024 * 1024;

const REASONS: Record<string, string> = {
  ENOENT: "it does not exist",
  ENOTDIR: "it does not exist",
  EACCES: "this user may not read it",
  ELOOP: "its symbolic links form a loop",
};

/** Reads a small text file as editors save it. `what` names its role in the error. */
export async function readTextFile(path: string, what: string, hint: string): Promise<string> {
  return decodeText(await readSmallFile(path, what, hint));
}

export async function readSmallFile(path: string, what: string, hint: string): Promise<Buffer> {
  let reason: string;
  try {
    const file = await stat(path);
    if (file.isFile() && file.size <= MAX_FILE_BYTES) return await readFile(path);
    reason = file.isDirectory() ? "it is a folder" : file.isFile() ? "it is too large" : "it is not a regular file";
  } catch (error) {
    const code = codeOf(error) ?? "the path is not valid";
    reason = REASONS[code] ?? code;
  }
  throw new InputError(`cannot read ${what} ${path}: ${reason}`, hint);
}

/** UTF-8 or UTF-16, with or without a byte order mark, to text with plain line ends. */
export function decodeText(bytes: Buffer): string {
  const [first, second] = bytes;
  let encoding = "utf-8";
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) encoding = "utf-16le";
  if ((first === 0xfe && second === 0xff) || (first === 0 && second !== 0)) encoding = "utf-16be";
  return new TextDecoder(encoding).decode(bytes).replace(/\r\n?/g, "\n");
}
