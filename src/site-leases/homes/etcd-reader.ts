/** Reads the site Leases from one voter, and begins a new life of the store when keys are lost. */
import { randomUUID } from "node:crypto";
import type { Entry, Range } from "../../coordinator/index.js";
import type { Head, Layout, Life, StoredLease } from "./etcd-layout.js";
import type { Versions } from "./versions.js";
import type { Voter } from "./voters.js";

/** Hubs that find the same loss race to repair it, and one wins. */
const MAX_REPAIRS = 3;
/** A watch from an older range gets 410. */
const MAX_RANGES = 16;

/** The store at one revision. */
export interface Snapshot {
  voter: Voter;
  revision: number;
  life: Life;
  lifeRevision: number;
  head: { revision: number; version: number };
  records: (StoredLease & { revision: number })[];
  /** For how long the store has surely lost nothing. */
  steadyMs: number;
}

export class EtcdReader {
  constructor(
    private readonly layout: Layout,
    private readonly versions: Versions,
  ) {}

  /** `select` gives the range of Leases to read, under a prefix. Without it none is read. */
  async read(voter: Voter, select?: (prefix: string) => Range): Promise<Snapshot> {
    const { layout } = this;
    const { singleKey } = layout.helpers;
    const selected = select ? [select(layout.leases), select(layout.names)] : [];
    for (let repairs = 0; repairs < MAX_REPAIRS; repairs++) {
      const sentAt = performance.now();
      const read = await voter.etcd.readTogether([singleKey(layout.life), singleKey(layout.head), ...selected]);
      const entries = new Map(read.entries.map((entry) => [entry.key, entry]));
      const [lifeEntry, headEntry] = [entries.get(layout.life), entries.get(layout.head)];
      const [life, head] = [layout.decode<Life>(lifeEntry), layout.decode<Head>(headEntry)];
      const { records, lost } = this.recordsIn(read.entries);
      const { revision } = read;
      if (lifeEntry && headEntry && life && head && lost.length === 0) {
        const steadyMs = voter.confirm(life.id, sentAt);
        const version = head.base + headEntry.revision;
        void this.versions.see(version);
        const lifeRevision = lifeEntry.revision;
        return {
          voter,
          revision,
          life,
          lifeRevision,
          head: { revision: headEntry.revision, version },
          records,
          steadyMs,
        };
      }
      const base = this.versions.jump((life?.ranges[0].base ?? head?.base ?? 0) + revision);
      const removed = lost.flatMap((path) => [layout.remove(layout.leases + path), layout.remove(layout.names + path)]);
      await voter.etcd.write(
        [layout.life, layout.head].map((key) => ({ key, revision: entries.get(key)?.revision ?? 0 })),
        [
          layout.put(layout.life, { id: randomUUID(), ranges: [{ base }] }),
          layout.put(layout.head, { base }),
          ...removed,
        ],
      );
    }
    throw new Error("the site Leases' keys keep being lost");
  }

  /** A restored etcd uses its revisions again. It also closes every connection, so each one begins a new range. */
  async beginRange({ voter, life, lifeRevision, head, revision }: Snapshot, signal: AbortSignal): Promise<void> {
    const { layout } = this;
    const [newest, ...older] = life.ranges;
    const base = this.versions.jump(newest.base + revision);
    const ranges: Life["ranges"] = [{ base }, { ...newest, last: head.revision }, ...older.slice(0, MAX_RANGES - 2)];
    const writes = [layout.put(layout.life, { id: life.id, ranges }), layout.put(layout.head, { base })];
    if (await voter.etcd.write([{ key: layout.life, revision: lifeRevision }], writes, signal))
      voter.numberedLife = life.id;
  }

  /** `lost` has the paths of records that are damaged, or missing although they were not deleted. */
  private recordsIn(entries: Entry[]): { records: Snapshot["records"]; lost: string[] } {
    const { leases, names } = this.layout;
    const lost = new Set(entries.filter(({ key }) => key.startsWith(names)).map(({ key }) => key.slice(names.length)));
    const records: Snapshot["records"] = [];
    for (const entry of entries.filter(({ key }) => key.startsWith(leases))) {
      const [record, path] = [this.layout.decode<StoredLease>(entry), entry.key.slice(leases.length)];
      if (record) records.push({ ...record, revision: entry.revision });
      if (record) lost.delete(path);
      else lost.add(path);
    }
    // etcd takes 128 operations in a transaction.
    return { records, lost: [...lost].slice(0, 60) };
  }
}
