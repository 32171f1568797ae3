import type { Emitter } from "../base/index.js";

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
  readonly changed: Emitter;
}

/**
 * One JSON record for each member, on one topic. It needs etcd, but no leader and no cloud. A record outlasts its
 * member by up to a day; `Pool.hasMember` tells whether that one still runs. Nothing secret belongs in one.
 */
export interface Records<Value> {
  /** Sets this hub's own, which is written whenever etcd lacks it. False, with nothing changed, above 512 KiB. */
  publish(value: Value): boolean;
  /** The other members' records by node, as last seen in etcd. */
  others(): Map<string, Value>;
  /** Another member's record may have changed. */
  readonly changed: Emitter;
}
