import { mkdir, rename, rm } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { ClassicLevel } from "classic-level";
import { codeOf, type Log, messageOf } from "../base/index.js";

const CHECKSUM_BYTES = 4;
const DAMAGE = /Corruption|MANIFEST-\d+: No such file|\.ldb: (No such file|Invalid argument)/;

/** JSON values by key, in LevelDB. LevelDB does not verify what it reads, so each value has a checksum. */
export class Database {
  private level: ClassicLevel<string, Buffer> | undefined;

  constructor(
    private readonly folder: string,
    private readonly log: Log,
  ) {}

  /** Opens the database and reads all of it. A damaged one is moved aside, because running nodes refill a new one. */
  async load(): Promise<Map<string, unknown>> {
    try {
      return await this.readAll();
    } catch (error) {
      if (!DAMAGE.test(messageOf(error))) throw error;
      const aside = `${this.folder}.damaged`;
      this.log.error({ cause: messageOf(error), aside }, "the store is damaged; nodes are listed as they report again");
      await this.close();
      await rm(aside, { recursive: true, force: true });
      await rename(this.folder, aside);
      return this.readAll();
    }
  }

  /** Writes atomically and syncs. An undefined value deletes its key. */
  async write(entries: [key: string, value: unknown][]): Promise<void> {
    const operations = entries.map(([key, value]) =>
      value === undefined
        ? { type: "del" as const, key }
        : { type: "put" as const, key, value: encodeWithChecksum(value) },
    );
    try {
      await (await this.opened()).batch(operations, { sync: true });
    } catch (error) {
      // After a failed write, LevelDB may corrupt later ones until it is reopened.
      await this.close();
      throw error;
    }
  }

  async close(): Promise<void> {
    const { level } = this;
    this.level = undefined;
    await level?.close();
  }

  private async readAll(): Promise<Map<string, unknown>> {
    const values = new Map<string, unknown>();
    for await (const [key, bytes] of (await this.opened()).iterator()) {
      const json = bytes.subarray(CHECKSUM_BYTES);
      if (json.length > 0 && bytes.readUInt32BE() === crc32(json)) values.set(key, JSON.parse(json.toString()));
      else this.log.warn({ key }, "a record is damaged; it returns with its node's next report");
    }
    return values;
  }

  private async opened(): Promise<ClassicLevel<string, Buffer>> {
    if (this.level) return this.level;
    await mkdir(this.folder, { recursive: true, mode: 0o700 });
    const level = new ClassicLevel<string, Buffer>(this.folder, { valueEncoding: "buffer" });
    await level.open().catch((error: Error) => {
      const cause = error.cause ?? error;
      throw codeOf(cause) === "LEVEL_LOCKED" ? new Error("another collector is using it") : cause;
    });
    this.level = level;
    return level;
  }
}

function encodeWithChecksum(value: unknown): Buffer {
  const bytes = Buffer.from(" ".repeat(CHECKSUM_BYTES) + JSON.stringify(value));
  bytes.writeUInt32BE(crc32(bytes.subarray(CHECKSUM_BYTES)));
  return bytes;
}
