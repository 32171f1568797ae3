/** The folder that holds a managed pool's assignment, and a folder of certificates for each of its generations. */
import { readdir, readFile, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { codeOf, decodeText, makeFolder, replaceFile, syncPath } from "../../base/index.js";
import type { PoolAssignment } from "../../pool-api/index.js";
import { checkAssignment } from "./assignment.js";

const VERSION = 1;
/** No generation has this name, because it is not a DNS label. */
const FILE = "assignment.json";

/** An assignment, and the Node that had it. The field names are stored on disk. */
export interface StoredAssignment {
  nodeUid: string;
  nodeVersion: number;
  assignment: PoolAssignment;
}

export class PoolFolder {
  readonly file: string;

  constructor(readonly path: string) {
    this.file = join(path, FILE);
  }

  /** Undefined if there is none. It throws if the file cannot be used. */
  async read(): Promise<StoredAssignment | undefined> {
    const bytes = await readFile(this.file).catch((error) => {
      if (codeOf(error) !== "ENOENT") throw error;
    });
    if (!bytes) return undefined;
    const { version, nodeUid, nodeVersion, assignment } = JSON.parse(decodeText(bytes));
    if (version !== VERSION) throw new Error(`it does not have version ${VERSION}`);
    if (typeof nodeUid !== "string" || typeof nodeVersion !== "number") throw new Error("it names no Node");
    return { nodeUid, nodeVersion, assignment: checkAssignment(assignment) };
  }

  async write(stored: StoredAssignment): Promise<void> {
    makeFolder(this.path);
    await replaceFile(this.file, JSON.stringify({ version: VERSION, ...stored }));
  }

  /** Makes the folder if it is missing. */
  folderOf(generation: string): string {
    const folder = join(this.path, generation);
    makeFolder(folder);
    return folder;
  }

  /** Erases the keys of all other generations. */
  async keepOnly(generations: string[]): Promise<void> {
    const others = (await readdir(this.path)).filter((name) => name !== FILE && !generations.includes(name));
    for (const name of others) await rm(join(this.path, name), { recursive: true, force: true });
    if (others.length > 0) await syncPath(this.path);
  }

  async erase(): Promise<void> {
    await rm(this.path, { recursive: true, force: true });
    await syncPath(dirname(this.path)).catch((error) => {
      if (codeOf(error) !== "ENOENT") throw error;
    });
  }
}
