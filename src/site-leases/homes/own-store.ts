/** The Leases of a node that is a site by itself. A renewal stays in memory, and any other write is synced first. */
import { Emitter, type Log, Mutex, messageOf } from "../../base/index.js";
import type { Lease, LeaseEvent, LeaseName } from "../contract.js";
import { assertSteady, type Backend } from "./backend.js";
import type { Durations } from "./durations.js";
import { readJsonFile, writeJsonFile } from "./json-file.js";
import { expired, holderOf, isIn, keyOf, makesLeader, unavailable, withVersion } from "./leases.js";
import type { Versions } from "./versions.js";

/** A watcher that is further behind gets 410. */
const HISTORY_EVENTS = 256;
/** Each change of holder writes them all. */
const MAX_LEASES = 1024;

export interface OwnStoreOptions {
  path: string;
  durations: Durations;
  versions: Versions;
  /** A Lease that has moved away is dropped at the next write. */
  isWanted(key: string): boolean;
  log: Log;
}

export class OwnStore implements Backend {
  fault: string | undefined;
  private leases = new Map<string, Lease>();
  private readonly history: LeaseEvent[] = [];
  private readonly changed = new Emitter();
  private readonly writing = new Mutex();
  private readonly loaded: Promise<void>;
  /** The last run's renewals are lost, so a rival could take a holder for dead. */
  private readonly startedAt = performance.now();
  private version = 0;

  constructor(private readonly options: OwnStoreOptions) {
    this.loaded = this.load();
  }

  /** Each Lease gets a new version, because its stored one may have been stale. */
  private async load(): Promise<void> {
    const { path, versions, log } = this.options;
    const stored = await readJsonFile<Lease[]>(path).catch((error) => {
      log.error({ path, cause: messageOf(error) }, "the stored site Leases are lost");
    });
    this.version = versions.jump();
    for (const lease of stored ?? []) this.leases.set(keyOf(lease.metadata), withVersion(lease, ++this.version));
    await versions.see(this.version);
  }

  async run(): Promise<void> {}

  async get(name: LeaseName): Promise<Lease | undefined> {
    await this.loaded;
    const lease = this.leases.get(keyOf(name));
    if (!lease) this.assertSteady(keyOf(name));
    return structuredClone(lease);
  }

  async list(namespace: string): Promise<{ items: Lease[]; resourceVersion: string }> {
    await this.loaded;
    const keys = [...this.leases.keys()].filter((key) => isIn(namespace, key)).sort();
    const items = keys.map((key) => structuredClone(this.leases.get(key) as Lease));
    return { items, resourceVersion: String(this.version) };
  }

  swap(previous: Lease | undefined, next: Lease | undefined, signal: AbortSignal): Promise<Lease | "conflict"> {
    return this.writing.run(async () => {
      await this.loaded;
      signal.throwIfAborted();
      const subject = (next ?? previous) as Lease;
      const key = keyOf(subject.metadata);
      const current = this.leases.get(key);
      if (current?.metadata.resourceVersion !== previous?.metadata.resourceVersion) return "conflict";
      // The stored holder is always the true one, so it may renew at once.
      if (!current || (makesLeader(current, next) && holderOf(next) !== holderOf(current)))
        this.assertSteady(key, next);
      const lease = withVersion(structuredClone(subject), this.version + 1);
      await this.options.versions.see(this.version + 1);
      if (!current || !next || withoutRenewal(current) !== withoutRenewal(lease)) await this.store(key, next && lease);
      else this.leases.set(key, lease);
      this.version++;
      const type = !next ? "DELETED" : current ? "MODIFIED" : "ADDED";
      if (this.history.push({ type, lease }) > HISTORY_EVENTS) this.history.shift();
      this.changed.emit();
      return structuredClone(lease);
    });
  }

  async *watch(resourceVersion: string, signal: AbortSignal): AsyncGenerator<LeaseEvent> {
    await this.loaded;
    for (let seen = Number(resourceVersion); !signal.aborted; ) {
      const behind = this.version - seen;
      if (!Number.isInteger(behind) || behind < 0 || behind > this.history.length) throw expired(resourceVersion);
      const event = this.history[this.history.length - behind];
      if (!event) await this.changed.next(signal);
      else {
        seen++;
        yield structuredClone(event);
      }
    }
  }

  private assertSteady(key: string, next?: Lease): void {
    assertSteady(performance.now() - this.startedAt, this.options.durations.waitMs(key, next));
  }

  private async store(key: string, lease: Lease | undefined): Promise<void> {
    const leases = new Map([...this.leases].filter(([other]) => this.options.isWanted(other)));
    if (lease) leases.set(key, lease);
    else leases.delete(key);
    if (leases.size > MAX_LEASES) throw unavailable(`this node has ${MAX_LEASES} site Leases already: delete some`);
    try {
      await writeJsonFile(this.options.path, JSON.stringify([...leases.values()]));
      [this.leases, this.fault] = [leases, undefined];
    } catch (error) {
      this.fault = messageOf(error);
      throw unavailable(`the Lease cannot be stored: ${this.fault}`);
    }
  }
}

function withoutRenewal(lease: Lease): string {
  const { renewTime: _, ...spec } = lease.spec ?? {};
  // A manager's entry has the time of its last write.
  const { managedFields: __, ...metadata } = withVersion(lease, undefined).metadata;
  return JSON.stringify([metadata, spec]);
}
