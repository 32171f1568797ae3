import { randomBytes } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { RawObject } from "../../kube/index.js";
import { keysUnder, type Range, type Write } from "../etcd/client.js";
import { addChecksum, encodeJson } from "../etcd/keys.js";
import type { Term } from "../membership/election.js";
import { type Batch, encodeBatch, type ItemChange } from "./batch.js";
import { type Head, ReplicaContents, type ReplicaKeys, toStoredHead } from "./replica.js";
import { RESUMABLE } from "./replica-reader.js";

/** A transaction holds one part and at most a head. Parts are small, because an interrupted part is sent again. */
const PART_BYTES = 32 * 1024;
/** A new base is written once the log is larger than both the objects and `bytes`, or has this many `batches`. */
const LOG = { bytes: 1024 * 1024, batches: 1_000 };
/**
 * A new base deletes keys that a slow member may be reading. While there is one, the log's limits grow by these
 * factors.
 */
const LOG_FOR_LATE_MEMBER = { bytes: 4, batches: 32 };

type Part = Extract<Write, { put: string }>;

/** One change of a replica: its parts, and then a last transaction with the head that makes them valid. */
interface Upload {
  /** The value of the head before this change. */
  previous: Buffer | undefined;
  parts: Part[];
  /** The revision of each part that etcd has acknowledged, by key. */
  acknowledged: Map<string, number>;
  last: Write[];
}

/** Sends uploads, and keeps the interrupted ones by their head's key, so that a later term can finish them. */
export class Uploads {
  private readonly unfinished = new LRUCache<string, Upload>(RESUMABLE);

  /** Resolves to the head's revision. */
  async send(term: Term, keys: ReplicaKeys, upload: Upload): Promise<number> {
    try {
      for (const part of upload.parts)
        if (!upload.acknowledged.has(part.put)) upload.acknowledged.set(part.put, await term.write([part]));
      return await term.write(upload.last);
    } catch (error) {
      if (upload.acknowledged.size > 0) this.unfinished.set(keys.head, upload);
      throw error;
    }
  }

  /** Sends the rest of an interrupted upload, unless the replica has changed since. */
  async resume(term: Term, keys: ReplicaKeys): Promise<void> {
    const upload = this.unfinished.get(keys.head);
    if (!upload) return;
    const [first, last] = [upload.parts[0]?.put, upload.parts.at(-1)?.put];
    const stored = (await term.etcd.read([`${first}`, `${last}\0`], true)).entries;
    this.unfinished.delete(keys.head);
    if (String(term.roster.entry(keys.head)?.value) !== String(upload.previous)) return;
    const intact = stored.filter(({ key, revision }) => upload.acknowledged.get(key) === revision);
    await this.send(term, keys, { ...upload, acknowledged: new Map(intact.map((it) => [it.key, it.revision])) });
  }
}

export interface Target {
  term: Term;
  keys: ReplicaKeys;
  uploads: Uploads;
}

/** The fields that a head takes from the leader's own view. */
export type ViewPosition = Pick<Head, "checkpoint" | "listEnvelope" | "confirmedAt">;

/** Writes one view's replica. Its calls must not overlap. */
export class ReplicaWriter {
  /** The head's last value and revision. */
  private written: { value: Buffer; revision: number } | undefined;

  private constructor(
    private readonly target: Target,
    public head: Head,
    readonly contents: ReplicaContents,
  ) {}

  /** Writes a new generation from scratch. Readers see the old one until the new one is complete. */
  static async create(
    target: Target,
    state: ViewPosition & Pick<Head, "cluster" | "aliases" | "restoreEpoch" | "representation">,
    items: readonly RawObject[],
  ): Promise<ReplicaWriter> {
    const contents = new ReplicaContents();
    contents.apply(contents.changesTo(items));
    const { checkpoint } = state;
    const place = {
      generation: randomBytes(8).toString("hex"),
      base: checkpoint,
      lastChangeVersion: checkpoint,
      logStartVersion: checkpoint,
    };
    const head = { ...state, ...place, ...contents.totals, logged: { bytes: 0, batches: 0 } };
    const writer = new ReplicaWriter(target, head, contents);
    await writer.writeBase(head, writer.otherGenerations());
    return writer;
  }

  /** Continues an earlier leader's replica, and deletes whatever that leader left half written. */
  static async adopt(target: Target, head: Head, contents: ReplicaContents): Promise<ReplicaWriter> {
    const writer = new ReplicaWriter(target, head, contents);
    const { keys } = target;
    const unfinished = [
      keys.batches(head.generation, "log", head.lastChangeVersion),
      keys.batches(head.generation, "base", head.base),
    ];
    await writer.commit(head, [], [...unfinished, ...writer.otherGenerations()]);
    return writer;
  }

  /** Whether something else has changed or removed the head. */
  get isOverwritten(): boolean {
    const { roster } = this.target.term;
    if (!this.written || roster.revision < this.written.revision) return false;
    return !roster.entry(this.target.keys.head)?.value?.equals(this.written.value);
  }

  /** Appends the cloud's events up to the position's checkpoint. */
  async append(events: ItemChange[], position: ViewPosition): Promise<void> {
    const last = events.at(-1);
    if (last) await this.log(events, { ...this.head, ...position, lastChangeVersion: last.item.version });
    else await this.commit({ ...this.head, ...position }, [], []);
  }

  /** Moves to a later state when the events in between are lost. Only the difference is written. */
  async jump(items: readonly RawObject[], position: ViewPosition): Promise<void> {
    const { checkpoint } = position;
    await this.log(this.contents.changesTo(items), {
      ...this.head,
      ...position,
      lastChangeVersion: checkpoint,
      logStartVersion: checkpoint,
    });
  }

  private async log(changes: ItemChange[], next: Head): Promise<void> {
    const { generation, lastChangeVersion: after, logged, base } = this.head;
    this.contents.apply(changes);
    const bytes = changes.reduce((sum, { item }) => sum + item.raw.length, logged.bytes);
    const head = { ...next, ...this.contents.totals, logged: { bytes, batches: logged.batches + 1 } };
    await this.commit(
      head,
      await partsOf(this.target.keys.batch(generation, "log", head.lastChangeVersion), { after, changes }),
      [],
    );
    const isAwaited = this.target.term.roster.members.some(({ late }) => late?.includes(generation));
    const times = isAwaited ? LOG_FOR_LATE_MEMBER : { bytes: 1, batches: 1 };
    const isShort = head.logged.batches < LOG.batches * times.batches;
    if (isShort && bytes < Math.max(LOG.bytes, head.bytes) * times.bytes) return;
    // The log since the old base stays, for followers that are a little behind.
    const logStartVersion = Math.max(head.logStartVersion, base);
    const old = [
      this.target.keys.batches(generation, "base", -1, base),
      this.target.keys.batches(generation, "log", -1, base),
    ];
    await this.writeBase(
      { ...head, base: head.lastChangeVersion, logStartVersion, logged: { bytes: 0, batches: 0 } },
      old,
    );
  }

  private async writeBase(head: Head, removed: Range[]): Promise<void> {
    const changes = [...this.contents.items.values()].map((item): ItemChange => ({ type: "ADDED", item }));
    const parts = await partsOf(this.target.keys.batch(head.generation, "base", head.base), { after: 0, changes });
    await this.commit(head, parts, removed);
  }

  private async commit(head: Head, parts: Part[], removed: Range[]): Promise<void> {
    const { term, keys, uploads } = this.target;
    const value = encodeJson(keys.head, toStoredHead(head));
    const revision = await uploads.send(term, keys, {
      previous: this.written?.value ?? term.roster.entry(keys.head)?.value,
      parts: parts.slice(0, -1),
      acknowledged: new Map(),
      last: [...parts.slice(-1), ...removed.map((remove) => ({ remove })), { put: keys.head, value }],
    });
    this.written = { value, revision };
    this.head = head;
  }

  private otherGenerations(): Range[] {
    const [all, own] = [keysUnder(this.target.keys.data), keysUnder(this.target.keys.generation(this.head.generation))];
    return [
      [all[0], own[0]],
      [own[1], all[1]],
    ];
  }
}

async function partsOf(prefix: string, batch: Batch): Promise<Part[]> {
  const bytes = await encodeBatch(batch);
  return Array.from({ length: Math.ceil(bytes.length / PART_BYTES) }, (_, index) => {
    const put = prefix + String(index).padStart(4, "0");
    return { put, value: addChecksum(put, bytes.subarray(index * PART_BYTES, (index + 1) * PART_BYTES)) };
  });
}
