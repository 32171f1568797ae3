import { Emitter } from "../../base/index.js";
import type { Leader } from "../contract.js";
import type { Entry } from "../etcd/client.js";
import { decodeJson, type Keys } from "../etcd/keys.js";
import { fromStoredHead, type Head } from "../replica/replica.js";

/** The value of a member's key, which expires with its lease. The field names are stored in etcd. */
export interface Member {
  node: string;
  /** The member's etcd lease, which is new for each connection. */
  session: string;
  link: string;
  since: string;
  /** The views that it reads. */
  wants: string[];
  /** The generation of each replica that it found damaged. */
  damaged: string[];
  /** The generation of each replica that it is slow to read. */
  late?: string[];
  /** The name by which it knows the cluster. */
  cluster?: string;
  /** Release 0.1.0 lacks this, and sends every Lease to the cloud. */
  siteLeases?: boolean;
  /** In a managed pool, the voters that serve it. It is missing until it has asked them all. */
  servedBy?: string[] | undefined;
}

/** What the leader publishes about its replicas. The field names are stored in etcd. */
export interface LeaderStatus {
  term: string;
  /** The leases of the members that it has seen. */
  sessions: string[];
  /** The generation of each replica that it keeps current. */
  current: string[];
  /** The views that it cannot replicate. */
  refused: string[];
}

/** A local cache of the pool's small keys: leader, members, records and heads. A damaged value counts as absent. */
export class Roster {
  /** Emits the keys that changed. */
  readonly changed = new Emitter<[keys: string[]]>();
  /** The etcd revision of the last change. */
  revision = 0;
  private readonly entries = new Map<string, Entry & { parsed: unknown }>();

  constructor(public keys: Keys) {}

  /** Forgets everything, for another etcd. */
  reset(keys: Keys): void {
    this.replace([], 0);
    this.keys = keys;
  }

  replace(entries: Entry[], revision: number): void {
    const gone = [...this.entries.values()].map((entry) => ({ ...entry, value: undefined }));
    this.apply([...gone, ...entries]);
    this.revision = revision;
  }

  apply(entries: Entry[]): void {
    for (const entry of entries) {
      this.revision = entry.revision;
      if (entry.value) this.entries.set(entry.key, { ...entry, parsed: this.parse(entry) });
      else this.entries.delete(entry.key);
    }
    if (entries.length > 0) this.changed.emit(entries.map(({ key }) => key));
  }

  entry(key: string): Entry | undefined {
    return this.entries.get(key);
  }

  value<Value>(key: string): Value | undefined {
    return this.entries.get(key)?.parsed as Value | undefined;
  }

  values<Value>(prefix: string): Value[] {
    const found = [...this.entries.values()].filter(({ key, parsed }) => parsed && key.startsWith(prefix));
    return found.sort((a, b) => (a.key < b.key ? -1 : 1)).map(({ parsed }) => parsed as Value);
  }

  head(view: string): Head | undefined {
    return this.value<Head>(this.keys.head(view));
  }

  /** A key without its term's lease would never expire, so it does not count as a leader. */
  get leader(): (Leader & { term: string }) | undefined {
    const leader = this.value<Leader & { term: string }>(this.keys.leader);
    return leader?.term === this.entry(this.keys.leader)?.lease ? leader : undefined;
  }

  get leaderStatus(): LeaderStatus | undefined {
    const leaderStatus = this.value<LeaderStatus>(this.keys.leaderStatus);
    return leaderStatus?.term === this.leader?.term ? leaderStatus : undefined;
  }

  get members(): Member[] {
    return this.values<Member>(this.keys.members);
  }

  private parse({ key, value }: Entry): unknown {
    const json = decodeJson(key, value);
    return key.startsWith(this.keys.heads) ? fromStoredHead(json) : json;
  }
}
