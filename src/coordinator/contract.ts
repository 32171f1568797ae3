import type { Socket } from "node:net";
import type { Emitter } from "../base/index.js";
import type { Site } from "./site.js";

export interface Leader {
  node: string;
  /** The `host:port` of its relay, or empty if it has none. */
  relayAddress: string;
}

/** What this hub knows of its pool. */
export interface Pool {
  /** Empty while this hub is in no pool. */
  readonly name: string;
  /** `pending` while this hub has no session with an etcd, also outside a pool. */
  readonly role: "leader" | "follower" | "pending";
  readonly leader: Leader | undefined;
  /** Whether a hub of that name has joined this pool. */
  hasMember(node: string): boolean;
  /** The hubs that have joined now, and whether each is of a release with site Leases. Empty without a session. */
  running(): { node: string; knowsSiteLeases: boolean }[];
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

export type DialCollector = (signal: AbortSignal) => Promise<Socket>;

export interface RelayApi {
  /** How to reach the collector while this node is relayed. */
  routeToCollector(): { through: string; dial: DialCollector } | undefined;
  /** The peers that reach the cloud through this hub now. */
  relayedPeers(): string[];
  /** Lets the peers that this hub relays reach its collector. */
  shareCollector(dial: DialCollector): void;
}

/** A member of the pool's etcd that has a vote, as this hub sees it now. */
export interface Voter {
  /** Its node, or its name in an etcd of one's own. */
  name: string;
  address: string;
  /** `no-quorum` answers this hub, but cannot reach enough other voters. */
  state: "up" | "no-quorum" | "down" | "unknown";
}

export interface Redundancy {
  voters: Voter[];
  /** Whether the pool's etcd would keep working through the loss of any one machine. */
  survivesOneLoss: "yes" | "no" | "unknown";
  reason: string;
}

/** What other features get. Each part stays the same object while the hub joins, changes and leaves pools. */
export interface PoolApi extends RelayApi {
  /** `site.pool` tells whether this hub is in a pool. */
  site: Site;
  pool: Pool;
  /** Undefined outside a pool. */
  redundancy(): Redundancy | undefined;
  /** Lets a feature share data between the pool's hubs. Call it once for each topic. */
  records<Value>(topic: string): Records<Value>;
}
