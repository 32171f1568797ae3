import { randomBytes } from "node:crypto";
import type { Item } from "../kube/codec.js";
import { type Batch, encodeBatch, type ItemChange } from "./batch.js";
import { Contents, type CopyKeys, type Head } from "./copy.js";
import type { Term } from "./election.js";
import { type Range, under, type Write } from "./etcd.js";
import { seal, sealJson } from "./layout.js";

/** A transaction holds one part and a head, far below etcd's 128 operations and 1.5 MB, whatever the objects' size. */
const PART_BYTES = 512 * 1024;
/** A new base is written once the log outweighs the objects, but not for less than `bytes`, nor later than `batches`. */
const LOG = { bytes: 1024 * 1024, batches: 1_000 };

/** What a head takes from the leader's own view. */
export type Stamp = Pick<Head, "checkpoint" | "shell" | "confirmedAt">;

/** Writes one view's copy. Its calls must not overlap. */
export class CopyWriter {
  /** The head's last value and revision. */
  private written: { value: Buffer; revision: number } | undefined;

  private constructor(
    private readonly term: Term,
    private readonly keys: CopyKeys,
    public head: Head,
    readonly contents: Contents,
  ) {}

  /** From nothing. Readers see the old copy until the new one is whole. */
  static async create(
    term: Term,
    keys: CopyKeys,
    state: Stamp & Pick<Head, "cluster" | "restored" | "form">,
    items: readonly Item[],
  ): Promise<CopyWriter> {
    const contents = new Contents();
    contents.apply(contents.changesTo(items));
    const { checkpoint } = state;
    const place = { line: randomBytes(8).toString("hex"), base: checkpoint, changedAt: checkpoint, floor: checkpoint };
    const head = { ...state, ...place, ...contents.totals, logged: { bytes: 0, batches: 0 } };
    const writer = new CopyWriter(term, keys, head, contents);
    await writer.writeBase(head, writer.otherLines());
    return writer;
  }

  /** Carries on from an earlier leader, without whatever that one left half written. */
  static async adopt(term: Term, keys: CopyKeys, head: Head, contents: Contents): Promise<CopyWriter> {
    const writer = new CopyWriter(term, keys, head, contents);
    const unfinished = [keys.batches(head.line, "log", head.changedAt), keys.batches(head.line, "base", head.base)];
    await writer.commit(head, [], [...unfinished, ...writer.otherLines()]);
    return writer;
  }

  /** Whether something else has changed or removed the head. */
  get isOverwritten(): boolean {
    const { roster } = this.term;
    if (!this.written || roster.revision < this.written.revision) return false;
    return !roster.entry(this.keys.head)?.value?.equals(this.written.value);
  }

  /** The cloud's events up to the stamp's checkpoint. */
  async append(events: ItemChange[], stamp: Stamp): Promise<void> {
    const last = events.at(-1);
    if (last) await this.log(events, { ...this.head, ...stamp, changedAt: last.item.version });
    else await this.commit({ ...this.head, ...stamp }, [], []);
  }

  /** Moves to a later state when the events in between are lost. Only the difference is written. */
  async jump(items: readonly Item[], stamp: Stamp): Promise<void> {
    const { checkpoint } = stamp;
    await this.log(this.contents.changesTo(items), {
      ...this.head,
      ...stamp,
      changedAt: checkpoint,
      floor: checkpoint,
    });
  }

  private async log(changes: ItemChange[], next: Head): Promise<void> {
    const { line, changedAt: after, logged, base } = this.head;
    this.contents.apply(changes);
    const bytes = changes.reduce((sum, { item }) => sum + item.raw.length, logged.bytes);
    const head = { ...next, ...this.contents.totals, logged: { bytes, batches: logged.batches + 1 } };
    await this.commit(head, await partsOf(this.keys.batch(line, "log", head.changedAt), { after, changes }), []);
    if (bytes < Math.max(LOG.bytes, head.bytes) && head.logged.batches < LOG.batches) return;
    // The log since the old base stays, for followers that are a little behind.
    const floor = Math.max(head.floor, base);
    const old = [this.keys.batches(line, "base", -1, base), this.keys.batches(line, "log", -1, base)];
    await this.writeBase({ ...head, base: head.changedAt, floor, logged: { bytes: 0, batches: 0 } }, old);
  }

  private async writeBase(head: Head, removed: Range[]): Promise<void> {
    const changes = [...this.contents.items.values()].map((item): ItemChange => ({ type: "ADDED", item }));
    const parts = await partsOf(this.keys.batch(head.line, "base", head.base), { after: 0, changes });
    await this.commit(head, parts, removed);
  }

  private async commit(head: Head, parts: Write[], removed: Range[]): Promise<void> {
    for (const part of parts.slice(0, -1)) await this.term.write([part]);
    const value = sealJson(this.keys.head, head);
    const removals = removed.map((remove) => ({ remove }));
    const revision = await this.term.write([...parts.slice(-1), ...removals, { put: this.keys.head, value }]);
    this.written = { value, revision };
    this.head = head;
  }

  private otherLines(): Range[] {
    const [all, own] = [under(this.keys.data), under(this.keys.line(this.head.line))];
    return [
      [all[0], own[0]],
      [own[1], all[1]],
    ];
  }
}

async function partsOf(prefix: string, batch: Batch): Promise<Write[]> {
  const bytes = await encodeBatch(batch);
  return Array.from({ length: Math.ceil(bytes.length / PART_BYTES) }, (_, index) => {
    const put = prefix + String(index).padStart(4, "0");
    return { put, value: seal(put, bytes.subarray(index * PART_BYTES, (index + 1) * PART_BYTES)) };
  });
}
