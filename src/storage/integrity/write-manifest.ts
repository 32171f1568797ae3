/**
 * A store that loses its newest records shows the ones before them, and those are consistent in every way. Only a
 * witness outside it can tell: so each write of a view's record or a shelf's leaves a receipt in a file of its own.
 */
import { type FileHandle, open, readFile } from "node:fs/promises";
import { codeOf, messageOf, pageByPage, replaceFile } from "../../base/index.js";
import type { Records } from "../leveldb/reader.js";
import { isDamage, type Verification } from "../leveldb/verify.js";
import { verifyChecksum } from "./checksum.js";
import {
  bootId,
  type Evidence,
  type ManifestEntry,
  manifestFile,
  manifestLine,
  readEvidence,
  syncedLine,
} from "./manifest-file.js";

/** Objects need no receipts, as their view's record counts them. */
const MANIFEST_PREFIXES = ["r/", "v/"];

/** Every batch with a receipt writes it, so that its stamp tells how far the store has come. */
export const SEQUENCE_NUMBER_KEY = "stamp";

export function needsManifestEntry(key: string): boolean {
  return MANIFEST_PREFIXES.some((prefix) => key.startsWith(prefix));
}

export async function evidenceIn(file: string): Promise<Evidence> {
  try {
    return readEvidence(await readFile(file), bootId());
  } catch (error) {
    if (!isDamage(error)) throw error;
    const none = readEvidence(Buffer.alloc(0), bootId());
    return codeOf(error) === "EIO" ? { ...none, readError: `${file}: ${messageOf(error)}` } : none;
  }
}

/** A store's records, held against its receipts. */
export interface Audit {
  current: Map<string, ManifestEntry>;
  /** In the store, but not to be served. */
  rejected: string[];
  /** The records whose last state the store lacks, with their notes. */
  lost: Map<string, string | undefined>;
  lastSequenceNumber: number;
}

/**
 * With no whole receipts and a store that is not spotless, any record might be an older one. `hasGaps` says that
 * writes may be missing from before the last one in `records`.
 */
export async function audit(
  records: Records,
  evidence: Evidence,
  { isSpotless, damage }: Verification,
  hasGaps = damage.length > 0,
): Promise<Audit> {
  const { receipts, completeThrough, isWhole } = evidence;
  const reached = verifyChecksum(SEQUENCE_NUMBER_KEY, await records.get(SEQUENCE_NUMBER_KEY))?.sequenceNumber ?? 0;
  const lastSequenceNumber = Math.max(evidence.lastSequenceNumber, reached);
  const result: Audit = { current: new Map(), rejected: [], lost: new Map(), lastSequenceNumber };
  for (const prefix of MANIFEST_PREFIXES) {
    for await (const step of records.under(prefix)) {
      for (const [key, sealed] of step) {
        const sequenceNumber = verifyChecksum(key, sealed)?.sequenceNumber ?? -1;
        const receipt = receipts.get(key);
        const isCurrent = receipt ? sequenceNumber >= receipt.sequenceNumber : sequenceNumber > completeThrough;
        result.lastSequenceNumber = Math.max(result.lastSequenceNumber, sequenceNumber);
        if (!isCurrent || !(isWhole || isSpotless)) result.rejected.push(key);
        else result.current.set(key, sequenceNumber === receipt?.sequenceNumber ? receipt : { sequenceNumber });
      }
    }
  }
  const rejected = new Set(result.rejected);
  for (const [key, { sequenceNumber, isDeleted, note }] of receipts) {
    // A kill may come between a deletion and its receipt.
    const wasDeleted = isDeleted || (!hasGaps && reached > sequenceNumber && !rejected.has(key));
    if (!wasDeleted && !result.current.has(key)) result.lost.set(key, note);
  }
  return result;
}

/** Keeps one store's receipts. The file is never synced ahead of the store. */
export class WriteManifest {
  current = new Map<string, ManifestEntry>();
  private lastSequenceNumber = 0;
  /** The stamps of the writes that are under way, oldest first. */
  private readonly unsettled = new Set<number>();
  private handle: FileHandle | undefined;
  private room = { usedBytes: 0, size: 0 };
  /** While the file is being replaced: what its successor still lacks. */
  private since: string[] | undefined;
  private appending: Promise<unknown> = Promise.resolve();
  private readonly boot = bootId();

  constructor(private readonly file: string) {}

  get isOpen(): boolean {
    return this.handle !== undefined;
  }

  evidence(): Promise<Evidence> {
    return evidenceIn(this.file);
  }

  /** The next `sync` begins a new file with these. */
  adopt({ current, lastSequenceNumber }: Audit): void {
    this.current = current;
    this.lastSequenceNumber = Math.max(this.lastSequenceNumber, lastSequenceNumber);
  }

  /** Gives `write` its stamp, and notes the records once the store has them. */
  async issue(
    records: { key: string; value?: Buffer | undefined; note?: string | undefined }[],
    write: (sequenceNumber: number) => Promise<void>,
  ): Promise<void> {
    const sequenceNumber = ++this.lastSequenceNumber;
    this.unsettled.add(sequenceNumber);
    let lines = "";
    try {
      await write(sequenceNumber);
      for (const { key, value, note } of records) {
        if (!needsManifestEntry(key)) continue;
        lines += manifestLine(key, { sequenceNumber, isDeleted: !value, note });
        if (value) this.current.set(key, { sequenceNumber, note });
        else this.current.delete(key);
      }
    } finally {
      this.unsettled.delete(sequenceNumber);
    }
    this.since?.push(lines);
    if (lines) await this.append(lines);
  }

  async sync(syncStore: () => Promise<void>): Promise<void> {
    const [oldest = this.lastSequenceNumber + 1] = this.unsettled;
    if (this.handle && this.room.usedBytes < this.room.size * 0.9) {
      await syncStore();
      await this.append(syncedLine(oldest - 1));
      return this.handle.datasync();
    }
    const { content, usedBytes } = manifestFile(this.current, oldest - 1, this.boot);
    this.since = [];
    try {
      await syncStore();
      await replaceFile(this.file, pageByPage(content));
      const old = this.handle;
      this.handle = await open(this.file, "r+");
      this.room = { usedBytes, size: content.length };
      await this.append(this.since.join(""));
      await old?.close();
    } finally {
      this.since = undefined;
    }
  }

  async close(): Promise<void> {
    const { handle } = this;
    this.handle = undefined;
    await this.appending;
    await handle?.close().catch(() => {});
  }

  /** One at a time, so that a kill leaves no gap, and off the main thread, which a slow disk must not stop. */
  private append(lines: string): Promise<void> {
    const [{ handle, room }, bytes] = [this, Buffer.from(lines)];
    const appended = this.appending.then(async () => {
      for (let at = 0; handle && at < bytes.length; ) {
        const { bytesWritten } = await handle.write(bytes, at, bytes.length - at, room.usedBytes);
        room.usedBytes += bytesWritten;
        at += bytesWritten;
      }
    });
    this.appending = appended.catch(() => {});
    return appended;
  }
}
