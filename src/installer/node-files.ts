import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { codeOf, decodeText, InputError } from "../base/index.js";

/** Linux's own limit on the links in one path. */
const MAX_LINKS = 40;
const FOLDER_MODE = 0o755;
/** Ends the name of a file that is being written. A power cut may leave one. */
const DRAFT = ".edgehub-new";

/** What only an entry that was found on the node has. */
interface Found {
  found?: { uid: number; gid: number; mtimeMs: number };
}

/** All that is needed to put a path back as it was. */
export type Entry =
  | { kind: "absent" }
  | ({ kind: "link"; target: string } & Found)
  | ({ kind: "file"; base64: string; mode: number } & Found);

export function fileEntry(text: string, mode = 0o644): Entry {
  return { kind: "file", base64: Buffer.from(text).toString("base64"), mode };
}

/** A node's files, by the paths that the node itself uses. No link leads out of `root`. */
export class NodeFiles {
  constructor(readonly root: string) {}

  text(path: string): string | undefined {
    return unlessMissing(() => decodeText(fs.readFileSync(this.locate(path))));
  }

  list(folder: string): string[] {
    return unlessMissing(() => fs.readdirSync(this.locate(folder))) ?? [];
  }

  exists(path: string): boolean {
    return fs.existsSync(this.locate(path));
  }

  /** The folders that would have to be made to hold `path`, the outermost first. */
  missingFolders(path: string): string[] {
    const folder = dirname(path);
    return folder === path || this.exists(folder) ? [] : [...this.missingFolders(folder), folder];
  }

  entry(path: string): Entry {
    const place = this.place(path);
    const stats = unlessMissing(() => fs.lstatSync(place));
    if (!stats) return { kind: "absent" };
    const found = { uid: stats.uid, gid: stats.gid, mtimeMs: stats.mtimeMs };
    if (stats.isSymbolicLink()) return { kind: "link", target: fs.readlinkSync(place), found };
    if (!stats.isFile()) throw new InputError(`${path} is neither a file nor a link`, "move it out of the way");
    return { kind: "file", base64: fs.readFileSync(place, "base64"), mode: stats.mode & 0o7777, found };
  }

  /** After a power cut the path holds the old entry or the new one, whole. */
  put(path: string, entry: Entry): void {
    const place = this.place(path);
    if (entry.kind === "absent") {
      unlessMissing(() => fs.unlinkSync(place + DRAFT));
      if (this.entry(path).kind === "absent") return;
      fs.unlinkSync(place);
    } else {
      for (const folder of this.missingFolders(path)) {
        fs.mkdirSync(this.locate(folder));
        fs.chmodSync(this.locate(folder), FOLDER_MODE);
      }
      replace(place, entry);
    }
    sync(dirname(place));
  }

  removeTree(path: string): void {
    unlessMissing(() => fs.rmSync(this.place(path), { recursive: true }));
  }

  removeIfEmpty(folder: string): void {
    if (this.list(folder).length === 0) unlessMissing(() => fs.rmdirSync(this.place(folder)));
  }

  /** Where the entry itself is, even if it is a link. */
  private place(path: string): string {
    return join(this.locate(dirname(path)), path.slice(dirname(path).length));
  }

  private locate(path: string): string {
    let reached = "/";
    const ahead = path.split("/");
    for (let links = 0; ahead.length > 0; ) {
      const next = join(reached, ahead.shift() ?? "");
      const here = join(this.root, next);
      if (next === "/" || !unlessMissing(() => fs.lstatSync(here))?.isSymbolicLink()) {
        reached = next;
        continue;
      }
      if (++links > MAX_LINKS) throw new InputError(`the links in ${path} form a loop`, "mend them");
      const target = fs.readlinkSync(here);
      if (target.startsWith("/")) reached = "/";
      ahead.unshift(...target.split("/"));
    }
    return join(this.root, reached);
  }
}

function replace(place: string, entry: Exclude<Entry, { kind: "absent" }>): void {
  const draft = place + DRAFT;
  fs.rmSync(draft, { force: true });
  try {
    if (entry.kind === "link") fs.symlinkSync(entry.target, draft);
    else fs.writeFileSync(draft, entry.base64, { encoding: "base64", mode: 0o600, flush: true });
    if (entry.found) {
      fs.lchownSync(draft, entry.found.uid, entry.found.gid);
      fs.lutimesSync(draft, new Date(), entry.found.mtimeMs / 1000);
    }
    if (entry.kind === "file") fs.chmodSync(draft, entry.mode);
    fs.renameSync(draft, place);
  } finally {
    fs.rmSync(draft, { force: true });
  }
}

function sync(folder: string): void {
  const handle = fs.openSync(folder, "r");
  try {
    fs.fsyncSync(handle);
  } finally {
    fs.closeSync(handle);
  }
}

function unlessMissing<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch (error) {
    if (codeOf(error) === "ENOENT" || codeOf(error) === "ENOTDIR") return undefined;
    throw error;
  }
}
