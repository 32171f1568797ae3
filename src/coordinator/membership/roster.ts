import { Emitter } from "../../base/index.js";
import type { Leader } from "../contract.js";
import type { Entry } from "../etcd/client.js";
import { decodeJson, type Keys } from "../etcd/keys.js";
import { fromStoredHead, type Head } from "../replica/replica.js";

/** What a running hub says of itself. It goes with the hub's lease. */
export interface Member {
  node: string;
  /** The lease, which is new with each connection to etcd. */
  session: string;
  link: string;
  since: string;
  /** The views that it reads. */
  wants: string[];
  /** The `generation` of each copy that it could not read. */
  damaged: string[];
  /** The `generation` of each copy that it is slow to read. */
  late?: string[];
  /** The name by which it knows the cluster. */
  cluster?: string;
}

/** The leader's word on its copies, to the members that it has seen. */
export interface LeaderStatus {
  term: string;
  sessions: string[];
  /** The `generation` of each view's copy that it keeps current. */
  current: string[];
  /** Views that it cannot mirror. */
  refused: string[];
}

/** The pool's small keys, as last seen in etcd. A value that fails its checksum counts as absent. */
export class Roster {
  /** Carries the keys that changed. */
  readonly changed = new Emitter<[keys: string[]]>();
  /** Of the last change. */
  revision = 0;
  private readonly entries = new Map<string, Entry & { parsed: unknown }>();

  constructor(readonly keys: Keys) {}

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

  /** A key with no lease would never go, so it cannot be a leader's. */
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
