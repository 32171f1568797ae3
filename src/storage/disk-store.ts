import { setImmediate as nextTurn } from "node:timers/promises";
import { Backoff, InputError, messageOf, type Problem } from "../base/index.js";
import { GroupCommit } from "./group-commit.js";
import { addChecksum, verifyChecksum } from "./integrity/checksum.js";
import { syncLogs } from "./integrity/salvage.js";
import { needsManifestEntry, SEQUENCE_NUMBER_KEY, WriteManifest } from "./integrity/write-manifest.js";
import { compactAll, type Database, rangeOf } from "./leveldb/database.js";
import type { Records } from "./leveldb/reader.js";
import { namesIn, verifyStore } from "./leveldb/verify.js";
import { type Findings, type Store, StoreFault, type Visit, type Write } from "./store.js";
import { type Opened, openToRead, openToWrite, ReadErrors } from "./store-opening.js";
import { WriteQueue } from "./write-queue.js";

/** Opening reads every file and writes megabytes. A disk on which it keeps failing must not be worn out by that. */
const REOPEN_MS = { first: 500, max: 5 * 60_000 };

export interface StorePlace {
  folder: string;
  manifestFile: string;
  /** A write of a view or a shelf waits for its sync. That wears flash where changes are many. */
  syncsAtOnce: boolean;
  /** Throws if the folder is not ours to read. */
  assertOurs(): Promise<void>;
  /** Throws if it cannot be written now. */
  prepare(): Promise<void>;
}

/** A LevelDB that is checked before it is opened, mended if need be, and read from its files if it cannot be opened. */
export class DiskStore implements Store {
  fault: string | undefined = "it is not open yet";
  problem: Problem | undefined;
  private records: Records | undefined;
  /** Nothing once a write has failed: LevelDB may then misplace later ones in its log, until it is opened again. */
  private db: Database | undefined;
  private readonly receipts: WriteManifest;
  private readonly deferred = new Map<string, Buffer | undefined>();
  /** Reads, writes and syncs that are under way, which must end before the store is closed. */
  private readonly busy = new Set<Promise<unknown>>();
  /** Whole writes, with the wait for their sync. */
  private readonly writes = new Set<Promise<void>>();
  private switching: Promise<unknown> | undefined;
  private readonly groupCommit = new GroupCommit(() => this.syncIfOpen());
  private readonly queue = new WriteQueue(
    (batch) => this.commit(batch),
    (batch) => this.failLate(batch),
  );
  private clearing: Promise<void> = Promise.resolve();
  private readonly readErrors = new ReadErrors();
  /** A read has failed since the files were last checked. */
  private isSuspect = false;
  /** The names of its files when the folder was last synced, and last inspected. */
  private readonly names = { synced: "", inspected: "" };
  private readonly reopenings = new Backoff(REOPEN_MS.first, REOPEN_MS.max);
  private reopensAfter = 0;
  /** Damage that was seen while it was open. */
  private noticed: string[] = [];

  constructor(private readonly place: StorePlace) {
    this.receipts = new WriteManifest(place.manifestFile);
  }

  get readable(): boolean {
    return this.records !== undefined;
  }

  get writable(): boolean {
    return this.fault === undefined;
  }

  write(batch: Write[], mayDelaySync = false): Promise<void> {
    const written = this.writeAndSync(batch, mayDelaySync).finally(() => this.writes.delete(written));
    this.writes.add(written);
    return written;
  }

  private async writeAndSync(batch: Write[], mayDelaySync: boolean): Promise<void> {
    if (!this.writable) throw new Error(this.fault);
    const isWritten = await this.queue.write(batch);
    if (!isWritten || !this.place.syncsAtOnce || !batch.some(({ key }) => needsManifestEntry(key))) return;
    if (mayDelaySync) await this.groupCommit.withNext();
    else await this.groupCommit.now();
    if (!this.writable) throw new Error(this.fault);
  }

  private async commit(batch: Write[]): Promise<void> {
    await this.change((db) =>
      this.receipts.issue(batch, (sequenceNumber) => db.batch(operationsOf(batch, sequenceNumber))),
    );
    this.groupCommit.soon();
  }

  /** Each writer holds its own records and writes them again, but for those that it has deleted. */
  private failLate(batch: Write[]): void {
    this.defer(batch.filter(({ key, value }) => !value && needsManifestEntry(key)));
    for (const { onLateFailure } of batch) onLateFailure?.();
  }

  get(key: string): Promise<Buffer | undefined> {
    return this.read(async (records) => {
      const queued = this.queue.find(key);
      if (queued) return queued.value;
      return this.isHidden(key) ? undefined : verifyChecksum(key, await records.get(key))?.value;
    });
  }

  scan(prefix: string, visit: Visit): Promise<void> {
    return this.read(async (records) => {
      const queued = this.queue.under(prefix);
      for await (const step of records.under(prefix)) {
        for (const [key, sealed] of step) {
          const record = verifyChecksum(key, sealed);
          if (!this.isHidden(key) && !queued.has(key)) visit(key, record?.value, record?.sequenceNumber ?? 0);
        }
      }
      for (const { key, value } of queued.values()) if (value) visit(key, value, Number.MAX_SAFE_INTEGER);
    });
  }

  clear(prefix: string): Promise<void> {
    // It follows the writes that made these objects garbage, and does not hold up later ones.
    const turn = Promise.all([this.clearing, this.queue.settled]);
    const cleared = turn.then(() => this.change((db) => db.clear(rangeOf(prefix))));
    this.clearing = cleared.catch(() => {});
    return cleared;
  }

  async unlessSlow(work: Promise<void>): Promise<void> {
    await this.queue.unlessSlow(work);
  }

  async compact(): Promise<void> {
    await Promise.all([this.clearing, this.queue.settled]);
    await this.change(compactAll);
  }

  mayHold(key: string): boolean {
    return !this.readable || this.receipts.current.has(key) || this.queue.find(key) !== undefined;
  }

  annotate(key: string, note: () => string): void {
    const receipt = this.receipts.current.get(key);
    if (receipt) receipt.note ??= note();
  }

  async open(): Promise<Findings | undefined> {
    const { place } = this;
    if (performance.now() < this.reopensAfter) return undefined;
    try {
      await place.assertOurs();
      const obstacle = await place.prepare().catch((error: unknown) => error);
      // What is open stays open, and so stays readable.
      if (obstacle && this.readable) throw obstacle;
      if (performance.now() - this.reopensAfter > REOPEN_MS.max) this.reopenings.reset();
      this.reopensAfter = performance.now() + this.reopenings.nextMs();
      const switching = this.reopen(obstacle);
      this.switching = switching.catch(() => {});
      return await switching;
    } catch (error) {
      this.fail(error);
      if (error instanceof InputError) throw error;
      return undefined;
    } finally {
      this.switching = undefined;
    }
  }

  defer(batch: Write[]): void {
    for (const { key, value } of batch) this.deferred.set(key, value);
  }

  async acceptWrites(): Promise<void> {
    const { db } = this;
    if (!db || this.writable) return;
    try {
      const batch = [...this.deferred].map(([key, value]) => ({ key, value }));
      await this.receipts.issue(batch, (sequenceNumber) => db.batch(operationsOf(batch, sequenceNumber)));
      await this.sync();
      this.deferred.clear();
      this.fault = this.problem = undefined;
    } catch (error) {
      this.fail(error);
    }
  }

  async inspect(asked: "names" | "contents"): Promise<void> {
    const depth = this.isSuspect ? "contents" : asked;
    const { folder } = this.place;
    const listing = async (): Promise<string> => (await namesIn(folder)).join();
    const names = this.writable && (await listing());
    if (names === false || (depth === "names" && names !== "" && names === this.names.inspected)) return;
    const { damage, logs, readError } = await verifyStore(folder, depth);
    // A compaction came between, so what was seen may be no more than its work in progress.
    if (names !== (await listing())) return;
    this.names.inspected = names;
    this.isSuspect = false;
    // The reopening finds out whether an I/O error lasts.
    if (readError) return this.fail(readError);
    this.noticed = logs.length + damage.length > 0 ? damage : ["its files are gone"];
    if (this.noticed.length > 0) this.fail(`${folder} is damaged (${this.noticed[0]})`);
  }

  async close(): Promise<void> {
    await this.switching;
    // A write that the closing cut short would count as failed, and its record would be dropped at the next start.
    while (this.writes.size > 0) await Promise.allSettled(this.writes).then(() => nextTurn());
    await this.queue.settled;
    await this.groupCommit.finish();
    this.fail("it is closed");
    await this.release();
  }

  private async reopen(obstacle: unknown): Promise<Findings | undefined> {
    const { folder } = this.place;
    await this.queue.settled;
    await this.release();
    const evidence = await this.receipts.evidence();
    let opened: Opened | undefined;
    try {
      if (obstacle) throw obstacle;
      opened = await openToWrite(folder, evidence, this.readErrors);
    } catch (error) {
      if (error instanceof InputError) throw error;
      this.fail(error);
      opened = await openToRead(folder, evidence, this.readErrors).catch(() => undefined);
    }
    if (!opened) return undefined;
    const { rejected, lost } = opened.audit;
    [this.records, this.db, this.names.synced] = [opened.records, opened.db, ""];
    this.receipts.adopt(opened.audit);
    this.defer(rejected.map((key) => ({ key })));
    const damage = [...new Set([...this.noticed.splice(0), ...opened.damage])];
    if (!evidence.isWhole && rejected.length > 0) damage.push("its receipts are damaged too");
    return damage.length + lost.size > 0 ? { damage, lost } : undefined;
  }

  private async release(): Promise<void> {
    while (this.busy.size > 0) await Promise.allSettled(this.busy);
    const { records } = this;
    this.records = this.db = undefined;
    await records?.close();
    await this.receipts.close();
  }

  private isHidden(key: string): boolean {
    return this.deferred.size > 0 && this.deferred.has(key) && !this.deferred.get(key);
  }

  private async read<Result>(use: (records: Records) => Promise<Result>): Promise<Result> {
    if (this.switching) await this.switching;
    if (!this.records) throw new Error(this.fault);
    return this.track(use(this.records)).catch((error) => {
      if (messageOf(error).includes("Corruption")) this.fail(error);
      else this.isSuspect = true;
      throw error;
    });
  }

  private async change(apply: (db: Database) => Promise<void>): Promise<void> {
    if (!this.db || !this.writable) throw new Error(this.fault);
    await this.track(apply(this.db)).catch((error) => {
      this.fail(error);
      throw error;
    });
  }

  private track<Result>(work: Promise<Result>): Promise<Result> {
    this.busy.add(work);
    return work.finally(() => this.busy.delete(work));
  }

  private fail(cause: unknown): void {
    this.fault = messageOf(cause);
    this.problem = cause instanceof StoreFault ? cause.problem : undefined;
    this.db = undefined;
  }

  /** Also after a failed write, for those before it. A failure stays in `fault`, where the repair loop finds it. */
  private async syncIfOpen(): Promise<void> {
    if (this.switching || !this.receipts.isOpen) return;
    await this.track(this.sync()).catch((error) => this.writable && this.fail(error));
  }

  private sync(): Promise<void> {
    return this.receipts.sync(async () => {
      this.names.synced = await syncLogs(this.place.folder, this.names.synced);
    });
  }
}

function operationsOf(batch: Write[], sequenceNumber: number) {
  // Beside each step of a large view, the stamp would make LevelDB's tables overlap, and so be rewritten.
  const isStamped = batch.length === 0 || batch.some(({ key }) => needsManifestEntry(key));
  return (isStamped ? [...batch, { key: SEQUENCE_NUMBER_KEY, value: Buffer.alloc(0) }] : batch).map(({ key, value }) =>
    value
      ? { type: "put" as const, key, value: addChecksum(key, value, sequenceNumber) }
      : { type: "del" as const, key },
  );
}
