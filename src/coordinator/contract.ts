import type { Emitter } from "../base/index.js";

export interface Leader {
  node: string;
  /** The `host:port` of its relay, or empty if it has none. */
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
  readonly changed: Emitter;
}

/**
 * One JSON record for each member, on one topic. Records need etcd, but no leader and no cloud. A record stays for up
 * to a day after its member stops; `Pool.hasMember` tells whether the member still runs. Never put a secret in one. To
 * change the format of a value, use a new topic.
 */
export interface Records<Value> {
  /**
   * Sets this hub's record, which is written whenever etcd lacks it. Above 512 KiB it changes nothing and returns
   * false.
   */
  publish(value: Value): boolean;
  /** The other members' records by node, as last seen in etcd. */
  others(): Map<string, Value>;
  /** Another member's record may have changed. */
  readonly changed: Emitter;
}
