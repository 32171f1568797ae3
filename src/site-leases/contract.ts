/** What the Lease API needs from the stores. A call that cannot be answered safely throws a `StatusError` with 503. */
import type { Emitter, Problem } from "../base/index.js";

export interface LeaseName {
  namespace: string;
  name: string;
}

/** A Lease in its JSON form. */
export interface Lease {
  metadata: LeaseName & { resourceVersion?: string } & Record<string, unknown>;
  spec: { holderIdentity?: string; leaseDurationSeconds?: number; renewTime?: string } & Record<string, unknown>;
}

export interface LeaseEvent {
  type: "ADDED" | "MODIFIED" | "DELETED";
  lease: Lease;
}

/** The site's Leases. Reads and writes are linearizable, and the store sets each resourceVersion. */
export interface LeaseStore {
  get(name: LeaseName, signal: AbortSignal): Promise<Lease | undefined>;
  /** An empty namespace means all of them. */
  list(namespace: string, signal: AbortSignal): Promise<{ items: Lease[]; resourceVersion: string }>;
  /**
   * Replaces `previous`, which `get` returned, with `next`. Undefined means that the Lease does not exist. Resolves to
   * the stored Lease, or the deleted one with its last version. It is `conflict` if the Lease has changed since.
   */
  swap(previous: Lease | undefined, next: Lease | undefined, signal: AbortSignal): Promise<Lease | "conflict">;
  /** Each change after that version. It throws 410 for a version that it cannot resume from. */
  watch(resourceVersion: string, signal: AbortSignal): AsyncIterable<LeaseEvent>;
}

/** What this hub is told. Each pattern is `NAMESPACE/NAME` or `NAMESPACE/*`. */
export interface LeaseSettings {
  patterns: readonly string[];
  isSingleNodeSite: boolean;
}

/** Decides where each Lease lives, and moves it safely when the settings or the pool change. */
export interface LeaseHomes {
  readonly store: LeaseStore;
  /** Patterns of the Leases that must not go to the cloud. The store answers for them, with 503 during a move. */
  withheld(): readonly string[];
  /** Emits after `withheld` has changed. */
  readonly changed: Emitter;
  /** Why a named Lease would not be served at the site now. It is in the hub's problems too. */
  obstacle(): Problem | undefined;
  /** Wraps a request for another Lease, so that a move to the site waits until it has ended. */
  viaCloud<Result>(name: LeaseName, send: () => Promise<Result>): Promise<Result>;
  configure(settings: LeaseSettings): void;
  /** The fields of `siteLeases` in the status. */
  status(): object;
  run(signal: AbortSignal): Promise<void>;
}
