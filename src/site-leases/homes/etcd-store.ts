/** The Leases of a pool, in its etcd. Each read is linearizable, and each write is a compare-and-swap. */
import { messageOf, sleep, withinTime } from "../../base/index.js";
import type { Condition, EtcdHelpers, Range, SitePool, Write } from "../../coordinator/index.js";
import { StatusError } from "../../kube/index.js";
import type { Lease, LeaseEvent, LeaseName } from "../contract.js";
import { assertSteady, type Backend } from "./backend.js";
import { type Durations, latestAnswerMs, USUAL_MS } from "./durations.js";
import { Layout, pathOf, type StoredLease } from "./etcd-layout.js";
import { EtcdReader, type Snapshot } from "./etcd-reader.js";
import { watchEtcd } from "./etcd-watch.js";
import { holderOf, keyOf, makesLeader, unavailable, withVersion } from "./leases.js";
import { now } from "./moment.js";
import type { Versions } from "./versions.js";
import { Voters } from "./voters.js";

/** A write and the reads before it end within client-go's usual 5 s for a request. */
const SWAP_MS = 3_500;
/** A write is tried again only when etcd has refused it, as when a peer has just begun a range of versions. */
const MAX_TRIES = 8;
/** The pool's leader compacts etcd too, but a site that is cut off has none. */
const COMPACT_MS = 5 * 60_000;

export interface EtcdStoreOptions {
  node: string;
  pool(): SitePool;
  helpers: EtcdHelpers;
  durations: Durations;
  versions: Versions;
}

type FoundLease = Snapshot["records"][number];

export class EtcdStore implements Backend {
  private readonly voters: Voters;
  private readonly layout: Layout;
  private readonly reader: EtcdReader;

  constructor(private readonly options: EtcdStoreOptions) {
    this.voters = new Voters(options.pool);
    this.layout = new Layout(options.pool().keyRoot, options.helpers);
    this.reader = new EtcdReader(this.layout, options.versions);
  }

  get fault(): string | undefined {
    return this.voters.fault;
  }

  async run(signal: AbortSignal): Promise<void> {
    await Promise.all([this.voters.run((voter) => this.reader.read(voter), signal), this.compact(signal)]);
  }

  async get(name: LeaseName, signal: AbortSignal): Promise<Lease | undefined> {
    const { records, steadyMs } = await this.readOne(keyOf(name), signal);
    if (!records[0]) assertSteady(steadyMs, this.options.durations.waitMs(keyOf(name)));
    return records[0] && leaseIn(records[0]);
  }

  async list(namespace: string, signal: AbortSignal): Promise<{ items: Lease[]; resourceVersion: string }> {
    const { helpers, durations } = this.options;
    const path = namespace && `${pathOf(namespace)}/`;
    const { records, head, steadyMs } = await this.read((prefix) => helpers.keysUnder(prefix + path), signal);
    if (records.length === 0) assertSteady(steadyMs, Math.min(durations.waitMs(`${namespace}/*`), USUAL_MS));
    return { items: records.map(leaseIn), resourceVersion: String(head.version) };
  }

  async swap(previous: Lease | undefined, next: Lease | undefined, signal: AbortSignal): Promise<Lease | "conflict"> {
    const key = keyOf(((next ?? previous) as Lease).metadata);
    const tryAll = async (limit: AbortSignal): Promise<Lease | "conflict"> => {
      for (let tries = 0; tries < MAX_TRIES; tries++) {
        const snapshot = await this.readOne(key, limit);
        const [record] = snapshot.records;
        const version = record && String(record.base + record.revision);
        if (version !== previous?.metadata.resourceVersion) return "conflict";
        const isContinuous = this.isHeldHere(record) && holderOf(next) === holderOf(record?.lease);
        if (!record || (makesLeader(record.lease, next) && !isContinuous))
          assertSteady(snapshot.steadyMs, this.options.durations.waitMs(key, next));
        if (snapshot.voter.numberedLife !== snapshot.life.id) await this.reader.beginRange(snapshot, limit);
        else {
          const written = await this.write(key, snapshot, next, limit);
          if (written) return written;
        }
      }
      throw unavailable("the pool's etcd keeps changing under this write");
    };
    return withinTime(SWAP_MS, signal, tryAll).catch((error) => {
      if (error instanceof StatusError) throw error;
      throw unavailable(`the pool's etcd did not confirm the write, which may still happen: ${messageOf(error)}`);
    });
  }

  watch(resourceVersion: string, signal: AbortSignal): AsyncIterable<LeaseEvent> {
    return watchEtcd(this.layout, () => this.read(undefined, signal), resourceVersion, signal);
  }

  /** It uses the snapshot's own connection, which what was checked is true of. Undefined if etcd has changed since. */
  private async write(
    key: string,
    { voter, life, lifeRevision, records: [record] }: Snapshot,
    next: Lease | undefined,
    signal: AbortSignal,
  ): Promise<Lease | undefined> {
    const { layout, options } = this;
    // A restore could bring back the record from before a release, and its holder must then not simply carry on.
    const isRelease = this.isHeldHere(record) && holderOf(next) !== holderOf(record?.lease);
    if (isRelease && !(await options.durations.noteReleased(key)))
      throw unavailable("the Lease cannot be released, because this hub cannot write to its disk");
    const [{ base }, leads] = [life.ranges[0], makesLeader(record?.lease, next)];
    const [recordKey, nameKey] = [layout.leases + pathOf(key), layout.names + pathOf(key)];
    const lease = withVersion((next ?? record?.lease) as Lease, undefined);
    const held: StoredLease["held"] = leads ? { node: options.node, at: now() } : record?.held;
    const writes: Write[] = next
      ? [
          layout.put(recordKey, { base, lease, held: holderOf(next) ? held : undefined }),
          layout.put(layout.head, { base, type: record ? "MODIFIED" : "ADDED" }),
          ...(record ? [] : [layout.put(nameKey, null)]),
        ]
      : [
          layout.remove(recordKey),
          layout.remove(nameKey),
          layout.put(layout.head, { base, type: "DELETED", deleted: lease }),
        ];
    const conditions: Condition[] = [
      { key: layout.life, revision: lifeRevision },
      { key: recordKey, revision: record?.revision ?? 0 },
    ];
    const sentAt = performance.now();
    const revision = await voter.etcd.write(conditions, writes, signal);
    if (revision === undefined) return undefined;
    void options.versions.see(base + revision);
    if (leads && performance.now() - sentAt > latestAnswerMs(next))
      throw unavailable("the Lease was written, but too long ago for its holder to rely on");
    return withVersion(lease, base + revision);
  }

  private isHeldHere(record: FoundLease | undefined): boolean {
    const { node, durations } = this.options;
    return record?.held?.node === node && durations.isStillHeld(record.lease, record.held.at);
  }

  private readOne(key: string, signal: AbortSignal): Promise<Snapshot> {
    return this.read((prefix) => this.options.helpers.singleKey(prefix + pathOf(key)), signal);
  }

  private read(select: ((prefix: string) => Range) | undefined, signal: AbortSignal): Promise<Snapshot> {
    return this.voters.first((voter) => this.reader.read(voter, select), signal);
  }

  private async compact(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const earlier = await this.read(undefined, signal).catch(() => undefined);
      await sleep(COMPACT_MS, signal);
      if (!signal.aborted) await earlier?.voter.etcd.compact(earlier.head.revision).catch(() => {});
    }
  }
}

function leaseIn({ lease, base, revision }: FoundLease): Lease {
  return withVersion(lease, base + revision);
}
