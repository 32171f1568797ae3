import { mkdir, rename, rm } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { ClassicLevel } from "classic-level";
import { codeOf, InputError, messageOf } from "../base/errors.js";
import type { Log } from "../base/log.js";

/** A record to write, or with no value, to delete. */
export type Write = { key: string; value?: Buffer | undefined };

export interface Store {
  /** False from a failed write until `reopen` succeeds. */
  readonly writable: boolean;
  /** Why it is not writable. */
  readonly fault: string | undefined;
  /** All or nothing. It has reached the operating system when this resolves, and the disk within a second. */
  write(batch: Write[]): Promise<void>;
  /** Nothing if the record is missing or damaged. */
  get(key: string): Promise<Buffer | undefined>;
  /** Visits the records under `prefix`. A damaged one has no value. */
  scan(prefix: string, visit: (key: string, value: Buffer | undefined) => void): Promise<void>;
  clear(prefix: string): Promise<void>;
  reopen(): Promise<void>;
  close(): Promise<void>;
}

/** Half of the second that we promise, which leaves the other half for the sync itself. */
const SYNC_DELAY_MS = 500;
/** LevelDB's defaults are for servers. The hub has its own hot layer, and nodes are small. */
const LEVEL_OPTIONS = { cacheSize: 256 * 1024, writeBufferSize: 1024 * 1024, maxOpenFiles: 74 };
const SCAN_STEP = { records: 1000, bytes: 1024 * 1024 };
const CHECKSUM_BYTES = 4;

export function checksumOf(key: string, value: Buffer): number {
  return crc32(value, crc32(key));
}

/** LevelDB does not check what it reads, so every record carries a checksum of its own. */
function seal(key: string, value: Buffer): Buffer {
  const sealed = Buffer.allocUnsafe(CHECKSUM_BYTES + value.length);
  sealed.writeUInt32BE(checksumOf(key, value));
  value.copy(sealed, CHECKSUM_BYTES);
  return sealed;
}

function unseal(key: string, sealed: Buffer | undefined): Buffer | undefined {
  if (!sealed || sealed.length < CHECKSUM_BYTES) return undefined;
  const value = sealed.subarray(CHECKSUM_BYTES);
  return sealed.readUInt32BE() === checksumOf(key, value) ? value : undefined;
}

/** Prefixes end with `/`, and `0` is the next character. */
function rangeOf(prefix: string): { gte: string; lt: string } {
  return { gte: prefix, lt: `${prefix.slice(0, -1)}0` };
}

export class DiskStore implements Store {
  fault: string | undefined = "it is not open yet";
  private db: ClassicLevel<string, Buffer> | undefined;
  private reopening: Promise<void> | undefined;
  private syncTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly folder: string,
    private readonly log: Log,
    /** Runs before each open, and throws if the folder is not ours to touch. */
    private readonly prepare: () => Promise<void>,
  ) {}

  get writable(): boolean {
    return this.fault === undefined;
  }

  async write(batch: Write[]): Promise<void> {
    const operations = batch.map(({ key, value }) =>
      value ? { type: "put" as const, key, value: seal(key, value) } : { type: "del" as const, key },
    );
    await this.change((db) => db.batch(operations));
    this.syncTimer ??= setTimeout(() => void this.sync(), SYNC_DELAY_MS);
  }

  async get(key: string): Promise<Buffer | undefined> {
    return unseal(key, await (await this.opened()).get(key));
  }

  async scan(prefix: string, visit: (key: string, value: Buffer | undefined) => void): Promise<void> {
    const iterator = (await this.opened()).iterator({ ...rangeOf(prefix), highWaterMarkBytes: SCAN_STEP.bytes });
    try {
      for (;;) {
        const records = await iterator.nextv(SCAN_STEP.records);
        if (records.length === 0) return;
        for (const [key, sealed] of records) visit(key, unseal(key, sealed));
      }
    } finally {
      await iterator.close();
    }
  }

  clear(prefix: string): Promise<void> {
    return this.change((db) => db.clear(rangeOf(prefix)));
  }

  /** After one failed write LevelDB may misplace later ones in its log, so it is only trusted again once reopened. */
  reopen(): Promise<void> {
    this.reopening ??= this.closeAndOpen().finally(() => {
      this.reopening = undefined;
    });
    return this.reopening;
  }

  async close(): Promise<void> {
    await this.reopening?.catch(() => {});
    if (this.syncTimer) await this.sync();
    await this.db?.close();
    this.fault = "it is closed";
  }

  private async opened(): Promise<ClassicLevel<string, Buffer>> {
    if (this.reopening) await this.reopening.catch(() => {});
    if (!this.db) throw new Error(this.fault);
    return this.db;
  }

  private async change(apply: (db: ClassicLevel<string, Buffer>) => Promise<void>): Promise<void> {
    if (!this.db || !this.writable) throw new Error(this.fault);
    try {
      await apply(this.db);
    } catch (error) {
      this.fault ??= messageOf(error);
      throw error;
    }
  }

  private async sync(): Promise<void> {
    clearTimeout(this.syncTimer);
    this.syncTimer = undefined;
    // A failure stays in `fault`, where the repair loop finds it.
    await this.change((db) => db.del("sync", { sync: true })).catch(() => {});
  }

  private async closeAndOpen(): Promise<void> {
    try {
      // While this fails the old handle stays open, and so stays readable.
      await this.prepare();
      await this.db?.close();
      this.db = undefined;
      this.db = await this.openOrSetAside();
      this.fault = undefined;
    } catch (error) {
      const cause = (error as Error).cause ?? error;
      this.fault = messageOf(cause);
      if (codeOf(cause) !== "LEVEL_LOCKED") throw cause;
      throw new InputError(
        `another hub is using the cache in ${this.folder}`,
        "stop it, or give this one its own --disk-cache-path",
      );
    }
  }

  private async openOrSetAside(): Promise<ClassicLevel<string, Buffer>> {
    const open = async (): Promise<ClassicLevel<string, Buffer>> => {
      await mkdir(this.folder, { recursive: true, mode: 0o700 });
      const db = new ClassicLevel<string, Buffer>(this.folder, { ...LEVEL_OPTIONS, valueEncoding: "buffer" });
      await db.open();
      return db;
    };
    try {
      return await open();
    } catch (error) {
      const cause = (error as Error).cause;
      if (!/Corruption|MANIFEST-\d+: No such file/.test(messageOf(cause))) throw error;
      const aside = `${this.folder}.damaged`;
      this.log.error({ cause: messageOf(cause), aside }, "a store is damaged; setting it aside and starting a new one");
      await rm(aside, { recursive: true, force: true });
      await rename(this.folder, aside);
      return open();
    }
  }
}

/** For `--working-mode cloud`: views live in memory while they are watched, and nothing is kept. */
export const noStore: Store = {
  writable: true,
  fault: undefined,
  write: async () => {},
  get: async () => undefined,
  scan: async () => {},
  clear: async () => {},
  reopen: async () => {},
  close: async () => {},
};
