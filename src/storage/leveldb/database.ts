import { ClassicLevel } from "classic-level";
import { codeOf, InputError, makeFolder } from "../../base/index.js";
import type { Records } from "./reader.js";

export type Database = ClassicLevel<string, Buffer>;

/** LevelDB's defaults are for servers. The hub has its own hot layer, and nodes are small. */
const LEVEL_OPTIONS = { cacheSize: 256 * 1024, writeBufferSize: 1024 * 1024, maxOpenFiles: 74 };
/** Steps are small, so that their buffers are freed by a minor garbage collection. */
const SCAN_STEP = { records: 250, bytes: 256 * 1024 };

/** Prefixes end with `/`, and `0` is the next character. */
export function rangeOf(prefix: string): { gte: string; lt: string } {
  return { gte: prefix, lt: `${prefix.slice(0, -1)}0` };
}

/** Throws an `InputError` if another process has it. */
export async function openDatabase(folder: string, options = {}): Promise<Database> {
  makeFolder(folder);
  const db = new ClassicLevel<string, Buffer>(folder, { ...LEVEL_OPTIONS, ...options, valueEncoding: "buffer" });
  try {
    await db.open();
    return db;
  } catch (error) {
    const cause = (error as Error).cause ?? error;
    if (codeOf(cause) !== "LEVEL_LOCKED") throw cause;
    throw new InputError(
      `another hub is using the cache in ${folder}`,
      "stop it, or give this one its own --disk-cache-path",
    );
  }
}

/** Throws as `openDatabase` does, but reads nothing: LevelDB takes its lock before it refuses these options. */
export async function assertUnused(folder: string): Promise<void> {
  await openDatabase(folder, { createIfMissing: false, errorIfExists: true }).catch((error) => {
    if (error instanceof InputError) throw error;
  });
}

export async function compactAll(db: Database): Promise<void> {
  const [first, last] = ["!", "~"];
  await db.compactRange(first, last);
  // LevelDB rewrites its lowest level only where something from above overlaps it.
  await db.batch([first, last].map((key) => ({ type: "del", key })));
  await db.compactRange(first, last);
  // That emptied the log, and an empty log cannot be distinguished from a truncated one.
  await db.del(first);
}

export function recordsOf(db: Database): Records {
  return {
    get: (key) => db.get(key),
    close: () => db.close(),
    async *under(prefix) {
      const iterator = db.iterator({ ...rangeOf(prefix), highWaterMarkBytes: SCAN_STEP.bytes });
      const nextStep = () => {
        const step = iterator.nextv(SCAN_STEP.records);
        // No one waits for the last one, if the reader stops early.
        step.catch(() => {});
        return step;
      };
      try {
        for (let step = await nextStep(); step.length > 0; ) {
          // LevelDB's thread reads the next step while this one is used.
          const next = nextStep();
          yield step;
          step = await next;
        }
      } finally {
        await iterator.close();
      }
    },
  };
}
