import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import type { Entry } from "./bytes.js";
import { batchEntries, readLog } from "./log.js";
import { blockEntries, readableBlocks, type Span, unlessDamaged } from "./table.js";
import { isDamage, type Verification, verifyStore } from "./verify.js";

/** A store's raw records, with their checksums. */
export interface Records {
  get(key: string): Promise<Buffer | undefined>;
  /** In the order of their keys, some at a time. */
  under(prefix: string): AsyncIterable<[key: string, checksummed: Buffer][]>;
  close(): Promise<void>;
}

interface Block extends Span {
  descriptor: number;
}

/** A value from a log is in memory, and one in a table is read when it is wanted. A deletion has neither. */
interface Newest {
  sequence: number;
  place: Buffer | Block | undefined;
}

/** A scan reads from one table of each level in turn. */
const MAX_CACHED_BLOCKS = 8;
/** Other work gets a turn after this many bytes. */
const STEP_BYTES = 1024 * 1024;
/** A failing disk loses data in units of this size. */
const SECTOR_BYTES = 4096;

/**
 * Reads a store directly from its files. From a damaged store it reads all that passes its checksums. Unlike LevelDB it
 * writes nothing and takes no lock, so it works on a disk that is full or read-only.
 */
export class FileReader implements Records {
  private readonly newest = new Map<string, Newest>();
  private keys: string[] = [];
  private readonly descriptors: number[] = [];
  private readonly blocks = new LRUCache<Block, Entry[]>({ max: MAX_CACHED_BLOCKS });

  private constructor(readonly verification: Verification) {}

  /** Damage to a log is skipped, or with `atDamage` "stop", taken for the end of all logs. */
  static async open(
    folder: string,
    verification?: Verification,
    atDamage: "skip" | "stop" = "skip",
  ): Promise<FileReader> {
    const reader = new FileReader(verification ?? (await verifyStore(folder)));
    try {
      await reader.index(folder, atDamage);
      return reader;
    } catch (error) {
      await reader.close();
      throw error;
    }
  }

  async get(key: string): Promise<Buffer | undefined> {
    return this.valueOf(key);
  }

  async *under(prefix: string): AsyncGenerator<[string, Buffer][]> {
    let [step, bytes]: [[string, Buffer][], number] = [[], 0];
    for (let at = this.firstFrom(prefix); this.keys[at]?.startsWith(prefix); at++) {
      const key = this.keys[at] as string;
      const value = this.valueOf(key);
      if (!value) continue;
      step.push([key, value]);
      bytes += key.length + value.length;
      if (bytes < STEP_BYTES) continue;
      yield step;
      [step, bytes] = [[], 0];
      await nextTurn();
    }
    if (step.length > 0) yield step;
  }

  async close(): Promise<void> {
    this.newest.clear();
    for (const descriptor of this.descriptors.splice(0)) closeSync(descriptor);
  }

  private async index(folder: string, atDamage: "skip" | "stop"): Promise<void> {
    for (const name of this.verification.tables) {
      const [descriptor, file] = this.readWhole(join(folder, name));
      for (const [span, entries] of readableBlocks(file)) {
        const block = { ...span, descriptor };
        for (const entry of entries) this.addEntry(entry, entry.value && block);
      }
      await nextTurn();
    }
    for (const name of this.verification.logs) {
      const { records, damagedAfter, isTorn } = readLog(this.readWhole(join(folder, name))[1]);
      for (const record of atDamage === "stop" ? records.slice(0, damagedAfter) : records)
        for (const entry of unlessDamaged(() => batchEntries(record)) ?? []) this.addEntry(entry, entry.value);
      if (atDamage === "stop" && (isTorn || damagedAfter !== undefined)) break;
    }
    for (const [key, { place }] of this.newest) if (!place) this.newest.delete(key);
    this.keys = [...this.newest.keys()].sort();
  }

  private addEntry({ key, sequence }: Entry, place: Newest["place"]): void {
    if (sequence > (this.newest.get(key)?.sequence ?? -1)) this.newest.set(key, { sequence, place });
  }

  /** The file stays open, so that its blocks can still be read once LevelDB has removed it. */
  private readWhole(path: string): [descriptor: number, file: Buffer] {
    try {
      const descriptor = openSync(path, "r");
      this.descriptors.push(descriptor);
      return [descriptor, readSpan({ descriptor, start: 0, end: fstatSync(descriptor).size })];
    } catch (error) {
      if (!isDamage(error)) throw error;
      return [-1, Buffer.alloc(0)];
    }
  }

  private valueOf(key: string): Buffer | undefined {
    const { sequence, place } = this.newest.get(key) ?? {};
    if (!place || Buffer.isBuffer(place)) return place;
    const entries = this.blocks.get(place) ?? this.readBlock(place);
    return entries.find((entry) => entry.sequence === sequence)?.value;
  }

  /** The block was readable when the store was opened, so an I/O error may be transient, and is thrown. */
  private readBlock(block: Block): Entry[] {
    const bytes = Buffer.alloc(block.end - block.start);
    readSync(block.descriptor, bytes, 0, bytes.length, block.start);
    const entries = unlessDamaged(() => blockEntries(bytes)) ?? [];
    this.blocks.set(block, entries);
    return entries;
  }

  private firstFrom(prefix: string): number {
    let [low, high] = [0, this.keys.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.keys[middle] as string) < prefix) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

/** Sectors that cannot be read come back as zeros, which fail their block's checksum. */
function readSpan({ descriptor, start, end }: Block): Buffer {
  const bytes = Buffer.alloc(end - start);
  for (let at = 0; at < bytes.length; ) {
    try {
      at += readSync(descriptor, bytes, at, bytes.length - at, start + at) || bytes.length;
    } catch (error) {
      if (!isDamage(error)) throw error;
      at += SECTOR_BYTES;
    }
  }
  return bytes;
}
