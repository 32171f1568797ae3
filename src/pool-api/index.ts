/** What the controller and the hubs of a managed pool tell each other, through Nodes and CSRs. */

/** No node may give itself a label with this prefix, so the label proves an administrator's consent. */
export const POOL_LABEL = "node-restriction.kubernetes.io/edgehub-pool";
/** The controller keeps this label equal to `POOL_LABEL`, and the topology filter reads it. */
export const NODEPOOL_LABEL = "apps.openyurt.io/nodepool";
/** A managed pool's hubs relay on this port, and their peers probe it. */
export const RELAY_PORT = 10269;
/** The controller writes a `PoolAssignment` here, as JSON. A Node without it is in no managed pool. */
export const ASSIGNMENT_ANNOTATION = "edgehub.io/pool";
/** The hub writes a `PoolAcknowledgement` here, as JSON. The controller never removes it. */
export const ACKNOWLEDGEMENT_ANNOTATION = "edgehub.io/pool-acknowledged";
/**
 * The controller writes an opaque text here when it takes a generation away, also on a Node with no assignment. The hub
 * copies it into `confirmed` once it uses nothing but the assignment of that same Node object. `using` alone proves
 * nothing, as it may be older than the hub's certificate.
 */
export const CONFIRM_ANNOTATION = "edgehub.io/pool-confirm";
/**
 * Signs a hub's client certificate for one generation's etcd. The CSR comes from the node, for `system:node:NAME`, and
 * names the generation in `GENERATION_ANNOTATION`. The answer is the certificate, followed by the generation's CA.
 */
export const POOL_SIGNER = "edgehub.io/pool";
export const GENERATION_ANNOTATION = "edgehub.io/pool-generation";
/** The pods of a pool's etcd have these labels. */
export const ETCD_POD_LABELS = { "app.kubernetes.io/name": "edge-hub-etcd" };
/** An administrator's statement that a node is switched off. */
export const FENCE_TAINT = "node.kubernetes.io/out-of-service";

export interface PoolMember {
  node: string;
  /** Its InternalIP. */
  address: string;
}

/** One etcd cluster with its own CA. Its voters never change. */
export interface Generation {
  /** A DNS label that no other generation of any pool has had. */
  id: string;
  voters: PoolMember[];
  /** Each voter serves clients on this port, with TLS. */
  port: number;
}

export interface PoolAssignment {
  version: 1;
  pool: string;
  /** A labelled node that cannot be a member, as when it is fenced, gets no members, no generation, and a problem. */
  members: PoolMember[];
  /** The generation to use. It is missing until the pool's first etcd runs. */
  current?: Generation;
  /** Each member of all earlier generations has acknowledged their end, or was fenced. */
  previousEnded: boolean;
  /** A generation that is being started. Hubs fetch their certificates for it, and do not use it yet. */
  next?: Generation;
  /** What the controller found wrong with this pool. The hub shows these in its status. */
  problems: { code: string; message: string; hint: string; waiting?: boolean }[];
}

export interface PoolAcknowledgement {
  version: 1;
  /** The only generation that this hub still uses, also after a restart. Empty if it uses none. */
  using: string;
  /** The generations for which it has a certificate on disk. */
  certified: string[];
  /** The value of `CONFIRM_ANNOTATION` that the hub last acted on. */
  confirmed?: string;
  /** Its flags name an etcd, so it uses no generation and is not made a voter. */
  ownEtcd?: boolean;
}
