/** The file in a store's folder that names every key under which its files may hold a value, deleted ones included. */
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { codeOf, makeFolder, replaceFile } from "../../base/index.js";
import { LABEL_FILE } from "../integrity/salvage.js";
import { type Keyring, NO_KEY } from "./keyring.js";

const FORMAT_VERSION = 1;
/** In place of the keys of a damaged label. Then only the records can tell. */
const UNTOLD = "untold";

function textOf(keys: string[]): string {
  return `${JSON.stringify({ version: FORMAT_VERSION, keys, checksum: crc32(keys.join()) })}\n`;
}

/** A store that was never encrypted has no label. */
export async function readLabel(folder: string): Promise<string[]> {
  try {
    const text = await readFile(join(folder, LABEL_FILE), "utf8");
    const { keys } = JSON.parse(text);
    return text === textOf(keys) ? keys : [UNTOLD];
  } catch (error) {
    return [codeOf(error) === "ENOENT" || codeOf(error) === "ENOTDIR" ? NO_KEY : UNTOLD];
  }
}

export async function writeLabel(folder: string, keys: string[]): Promise<void> {
  makeFolder(folder);
  await replaceFile(join(folder, LABEL_FILE), textOf(keys));
}

/** Throws `WrongKey` if the label names a key that `keyring` lacks. */
export async function assertUnlocks(keyring: Keyring, folder: string): Promise<void> {
  for (const id of await readLabel(folder)) if (id !== UNTOLD) keyring.assertHas(id, folder);
}
