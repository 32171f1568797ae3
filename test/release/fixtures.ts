/** The files of `kept/VERSION`. Stored data is gzipped JSON, so that no tool reformats it. */
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { gunzipSync } from "node:zlib";
import { type Json, scratchDir } from "../lab/index.js";

export const KEPT = fileURLToPath(new URL("kept", import.meta.url));

/** Contents in base64, by relative path. */
export type Files = Record<string, string>;

/** That file of every release that has it. */
export function kept(name: string): { release: string; content: Json }[] {
  return readdirSync(KEPT)
    .filter((release) => existsSync(join(KEPT, release, name)))
    .map((release) => {
      const bytes = readFileSync(join(KEPT, release, name));
      return { release, content: name.endsWith(".gz") ? JSON.parse(gunzipSync(bytes).toString()) : bytes.toString() };
    });
}

/** LevelDB's `LOG` files are left out: they hold no data, and they name the folder. */
export function pack(folder: string): Files {
  const paths = readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile() && !entry.name.startsWith("LOG"))
    .map((entry) => join(entry.parentPath, entry.name));
  return Object.fromEntries(paths.map((path) => [relative(folder, path), readFileSync(path, "base64")]));
}

/** Returns a new folder with these files. */
export function unpack(files: Files): string {
  const folder = scratchDir("kept");
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content, "base64");
  }
  return folder;
}
