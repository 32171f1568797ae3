import { Emitter } from "../base/index.js";
import type { DialCollector, Leader, Pool, Records } from "./contract.js";

/** A record is well within etcd's limit of 1.5 MB, and may be ten times what 110 pods need. */
const MAX_RECORD_BYTES = 512 * 1024;

export type SharedRecords = Omit<Records<unknown>, "publish"> & { publish(value: unknown): void };

/** The running parts of a pool. They exist from the moment that this hub first joins one. */
export interface Joined {
  pool: Pool;
  records(topic: string): SharedRecords;
}

/** Stands for whichever pool this hub is in, so that a feature may be created before the hub joins one. */
export class CurrentPool implements Pool {
  readonly changed = new Emitter();
  private joined: Joined | undefined;
  dialCollector: DialCollector | undefined;
  private readonly attached = new Emitter<[Joined]>();

  get name(): string {
    return this.joined?.pool.name ?? "";
  }

  get role(): Pool["role"] {
    return this.joined?.pool.role ?? "pending";
  }

  get leader(): Leader | undefined {
    return this.joined?.pool.leader;
  }

  hasMember(node: string): boolean {
    return this.joined?.pool.hasMember(node) ?? false;
  }

  running(): ReturnType<Pool["running"]> {
    return this.joined?.pool.running() ?? [];
  }

  attach(joined: Joined): void {
    this.joined = joined;
    joined.pool.changed.add(() => this.changed.emit());
    this.attached.emit(joined);
  }

  records<Value>(topic: string): Records<Value> {
    const changed = new Emitter();
    let shared: SharedRecords | undefined;
    let own: { value: Value } | undefined;
    const share = (joined: Joined): void => {
      shared = joined.records(topic);
      shared.changed.add(() => changed.emit());
      if (own) shared.publish(own.value);
    };
    if (this.joined) share(this.joined);
    else this.attached.add(share);
    return {
      changed,
      publish(value) {
        if (Buffer.byteLength(JSON.stringify(value)) > MAX_RECORD_BYTES) return false;
        own = { value };
        shared?.publish(value);
        return true;
      },
      others: () => (shared?.others() ?? new Map()) as Map<string, Value>,
    };
  }
}
