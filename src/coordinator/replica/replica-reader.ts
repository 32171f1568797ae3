/** Reads replicas from etcd. It keeps what has arrived, so a read that fails resumes where it stopped. */

import { LRUCache } from "lru-cache";
import { messageOf } from "../../base/index.js";
import type { Listing } from "../../cache/index.js";
import { type Entry, type Etcd, keysUnder, type Range, singleKey } from "../etcd/client.js";
import { checkedPayload, decodeJson } from "../etcd/keys.js";
import { type Batch, decodeBatch } from "./batch.js";
import { DamagedReplicaError, fromStoredHead, type Head, ReplicaContents, type ReplicaKeys } from "./replica.js";

export interface Replica {
  head: Head;
  contents: ReplicaContents;
}

export function listingOf({ head, contents }: Replica): Listing {
  const { representation, listEnvelope, checkpoint, confirmedAt } = head;
  return { representation, listEnvelope, checkpoint, confirmedAt, items: [...contents.items.values()] };
}

type VersionedBatch = Batch & { version: number };

/** An interrupted transfer is dropped unless it is resumed in time. Each view has at most a few. */
export const RESUMABLE = { max: 256, ttl: 5 * 60_000, ttlAutopurge: true };

/** A reader outlives connections to etcd. Its reads of one view must not overlap, so each user has its own reader. */
export class ReplicaReader {
  /** By view: the parts received so far of the current batch, and the key at which that read started. */
  private readonly partial = new LRUCache<string, { start: string; parts: Entry[] }>(RESUMABLE);
  /** By view: the objects received so far by a read of the whole replica. */
  private readonly loaded = new LRUCache<string, { generation: string; version: number; contents: ReplicaContents }>(
    RESUMABLE,
  );

  /** Reads the whole replica and checks it against its head. Resolves to undefined if it has no valid head. */
  async readReplica(etcd: Etcd, keys: ReplicaKeys, signal?: AbortSignal): Promise<Replica | undefined> {
    for (let head = await readHead(etcd, keys); head; ) {
      const isResumed = this.partial.has(keys.data) || this.loaded.has(keys.data);
      try {
        return await this.load(etcd, keys, head, signal);
      } catch (error) {
        if (!(error instanceof DamagedReplicaError)) throw error;
        this.partial.delete(keys.data);
        this.loaded.delete(keys.data);
        // Missing keys do not mean damage if the leader has replaced them during the read.
        const present = await readHead(etcd, keys);
        if (!isResumed && present?.generation === head.generation && present.base === head.base) throw error;
        head = present;
      }
    }
    return undefined;
  }

  /** Yields the batches that end after `version`, a few at a time. The first may begin before it. */
  async *readLog(
    etcd: Etcd,
    keys: ReplicaKeys,
    head: Head,
    version: number,
    signal?: AbortSignal,
  ): AsyncGenerator<VersionedBatch[]> {
    if (version >= head.lastChangeVersion) return;
    const range = keys.batches(head.generation, "log", version, head.lastChangeVersion);
    const startAfter = (done: number): string => keys.batch(head.generation, "log", done + 1);
    let reached: number | undefined;
    for await (const batches of this.readBatches(etcd, keys, head, range, startAfter, signal)) {
      for (const batch of batches) {
        const follows = reached === undefined ? batch.after <= version : batch.after === reached;
        if (!follows) throw new DamagedReplicaError(head.generation, "its log has a hole");
        reached = batch.version;
      }
      yield batches;
    }
    if (reached !== head.lastChangeVersion) throw new DamagedReplicaError(head.generation, "its log has a hole");
  }

  private async load(etcd: Etcd, keys: ReplicaKeys, head: Head, signal: AbortSignal | undefined): Promise<Replica> {
    let progress = this.loaded.get(keys.data);
    if (progress?.generation !== head.generation || progress.version < Math.min(head.logStartVersion, head.base)) {
      const range = keysUnder(keys.batch(head.generation, "base", head.base));
      let base: Batch | undefined;
      for await (const batches of this.readBatches(etcd, keys, head, range, () => range[1], signal)) [base] = batches;
      if (!base) throw new DamagedReplicaError(head.generation, "its base is missing");
      progress = { generation: head.generation, version: head.base, contents: new ReplicaContents() };
      progress.contents.apply(base.changes);
    }
    const { contents } = progress;
    this.loaded.set(keys.data, progress);
    for await (const batches of this.readLog(etcd, keys, head, progress.version, signal)) {
      for (const { changes, version } of batches) {
        contents.apply(changes);
        progress.version = version;
      }
      this.loaded.set(keys.data, progress);
    }
    this.loaded.delete(keys.data);
    if (contents.totals.count !== head.count || contents.totals.digest !== head.digest)
      throw new DamagedReplicaError(head.generation, "its objects do not add up to its head");
    return { head, contents };
  }

  /** Yields the batches that each page completes. `startAfter` tells where a read would resume after a batch. */
  private async *readBatches(
    etcd: Etcd,
    { data: view }: ReplicaKeys,
    { generation }: Head,
    [first, end]: Range,
    startAfter: (version: number) => string,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<VersionedBatch[]> {
    const kept = this.partial.get(view);
    let start = first;
    let parts = kept?.start === start ? kept.parts.filter(({ key }) => key < end) : [];
    const last = parts.at(-1);
    for await (const { entries, more } of etcd.pages([last ? `${last.key}\0` : start, end], signal)) {
      const groups = byVersion([...parts, ...entries]);
      // The next page may have more parts of the last batch.
      parts = (more && groups.pop()?.parts) || [];
      const done = groups.at(-1);
      if (done) start = startAfter(done.version);
      this.partial.delete(view);
      const batches: VersionedBatch[] = [];
      for (const group of groups)
        batches.push({ ...(await decodeParts(generation, group.parts)), version: group.version });
      signal?.throwIfAborted();
      if (parts.length > 0) this.partial.set(view, { start, parts });
      if (batches.length > 0) yield batches;
    }
  }
}

async function readHead(etcd: Etcd, keys: ReplicaKeys): Promise<Head | undefined> {
  const { entries } = await etcd.read(singleKey(keys.head));
  return fromStoredHead(decodeJson(keys.head, entries[0]?.value));
}

function byVersion(entries: Entry[]): { version: number; parts: Entry[] }[] {
  const groups: { version: number; parts: Entry[] }[] = [];
  for (const entry of entries) {
    const [version, last] = [Number(entry.key.split("/").at(-2)), groups.at(-1)];
    if (last?.version === version) last.parts.push(entry);
    else groups.push({ version, parts: [entry] });
  }
  return groups;
}

function decodeParts(generation: string, parts: Entry[]): Promise<Batch> {
  const payloads = parts.map(({ key, value }) => {
    const payload = checkedPayload(key, value);
    if (!payload) throw new DamagedReplicaError(generation, `${JSON.stringify(key)} fails its checksum`);
    return payload;
  });
  return decodeBatch(Buffer.concat(payloads)).catch((error) => {
    throw new DamagedReplicaError(generation, messageOf(error));
  });
}
