/** The label is a file in a store's folder. It lists every key that the store's values use, deleted values included. */
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { codeOf, makeFolder, replaceFile } from "../../base/index.js";
import { LABEL_FILE } from "../integrity/salvage.js";
import { type Keyring, NO_KEY } from "./keyring.js";

const FORMAT_VERSION = 1;
/** Replaces the key IDs of a damaged label. Only the records then show which keys are in use. */
const UNKNOWN_KEYS = "untold";

function textOf(keys: string[]): string {
  return `${JSON.stringify({ version: FORMAT_VERSION, keys, checksum: crc32(keys.join()) })}\n`;
}

/** A store that was never encrypted has no label. */
export async function readLabel(folder: string): Promise<string[]> {
  try {
    const text = await readFile(join(folder, LABEL_FILE), "utf8");
    const { keys } = JSON.parse(text);
    return text === textOf(keys) ? keys : [UNKNOWN_KEYS];
  } catch (error) {
    return [codeOf(error) === "ENOENT" || codeOf(error) === "ENOTDIR" ? NO_KEY : UNKNOWN_KEYS];
  }
}

export async function writeLabel(folder: string, keys: string[]): Promise<void> {
  makeFolder(folder);
  await replaceFile(join(folder, LABEL_FILE), textOf(keys));
}

/** Throws `WrongKey` if the label names a key that `keyring` lacks. */
export async function assertUnlocks(keyring: Keyring, folder: string): Promise<void> {
  for (const id of await readLabel(folder)) if (id !== UNKNOWN_KEYS) keyring.assertHas(id, folder);
}
