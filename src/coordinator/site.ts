import type { Emitter } from "../base/index.js";
import type { PoolMember } from "../pool-api/index.js";
import type { Etcd } from "./etcd/client.js";

/** The pool that this node belongs to, whether or not its etcd can be reached. */
export interface SitePool {
  readonly name: string;
  /** A managed pool's generation, or empty while it has none. It is `own` for an etcd that the flags name. */
  readonly generation: string;
  /** Every member, this node included. With an etcd of one's own, nobody has listed them. */
  readonly members: readonly PoolMember[] | undefined;
  /** The generation's voters, whether or not this hub has a certificate for them. Undefined as for `members`. */
  readonly voters?: readonly { node: string; endpoint: URL }[];
  /** No hub uses an earlier generation any more. */
  readonly previousEnded: boolean;
  /** What this pool's keys in etcd begin with. */
  readonly keyRoot: string;
  /** etcd's addresses, this node's own first. There are none until this hub has its certificate. */
  readonly endpoints: readonly URL[];
  /** Opens a new connection, which the caller closes. */
  connect(endpoint: URL): Promise<Etcd>;
}

/** Which pool this node is in. It is known offline too, and may change while the hub runs. */
export interface Site {
  /** False until the flags, the disk or the Node have said whether there is a pool. */
  readonly isKnown: boolean;
  readonly pool: SitePool | undefined;
  /** Emits after any field here or in `pool` has changed. */
  readonly changed: Emitter;
  /** After a change of generation, the hub waits for `drain` before it acknowledges that it has left the old one. */
  beforeAcknowledging(drain: () => Promise<void>): void;
}
