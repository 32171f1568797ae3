import type { Listeners } from "../base/listeners.js";

export interface Leader {
  node: string;
  /** `host:port` on which it carries its peers' traffic; empty if it does not. */
  relayAddress: string;
}

/** What this hub knows of its pool. */
export interface Pool {
  readonly name: string;
  /** `pending` while the pool's etcd cannot be reached. */
  readonly role: "leader" | "follower" | "pending";
  readonly leader: Leader | undefined;
  /** Whether a hub of that name has joined this pool. */
  hasMember(node: string): boolean;
  /** The role, the leader or the members have changed. */
  readonly changed: Listeners;
}
