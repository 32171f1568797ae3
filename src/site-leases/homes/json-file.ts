/** A small JSON file with a version and a checksum. It is not in the cache, which may be cleared at any time. */
import { readFile } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { codeOf, replaceFile } from "../../base/index.js";

const VERSION = 1;

/** Undefined if there is no file. It throws if the file is damaged, or of another version. */
export async function readJsonFile<Content>(path: string): Promise<Content | undefined> {
  const text = await readFile(path, "utf8").catch((error) => {
    if (codeOf(error) !== "ENOENT") throw error;
  });
  if (text === undefined) return undefined;
  const { version, checksum, content } = JSON.parse(text);
  if (version !== VERSION) throw new Error(`it has version ${version}, and this release reads ${VERSION}`);
  if (checksum !== crc32(JSON.stringify(content))) throw new Error("it fails its checksum");
  return content;
}

/** Resolves once the content is synced. */
export function writeJsonFile(path: string, json: string): Promise<void> {
  return replaceFile(path, `{"version":${VERSION},"checksum":${crc32(json)},"content":${json}}\n`);
}
