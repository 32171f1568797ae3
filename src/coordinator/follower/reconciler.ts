/** Handles a replica that disagrees with the follower's disk. It never drops a view before it has a replacement. */
import {
  type Cache,
  type ClusterGuard,
  NODE_IDENTITY,
  nodePrincipal,
  type View,
  type ViewSpec,
} from "../../cache/index.js";
import type { Membership } from "../membership/membership.js";
import type { ClusterNames } from "../replica/cluster-names.js";
import type { PooledViews } from "../replica/pooled-views.js";
import { type Head, ReplicaKeys } from "../replica/replica.js";
import { listingOf, type Replica, ReplicaReader } from "../replica/replica-reader.js";
import type { RestoreEpoch } from "../replica/restore-epoch.js";

export interface ReconcilerOptions {
  pool: Membership;
  pooled: PooledViews;
  cache: Cache;
  guard: ClusterGuard;
  names: ClusterNames;
  epoch: RestoreEpoch;
}

/** A replica that shares no object with the disk is compared again this often, because either may have changed. */
const COMPARE_AGAIN_MS = 60_000;

export class Reconciler {
  private readonly reader = new ReplicaReader();
  /** By view, the last comparison that found no object in common. */
  private readonly compared = new Map<string, { generation: string; at: number }>();
  /** The last unknown name about which the cloud was asked. */
  private askedAbout = "";

  constructor(private readonly options: ReconcilerOptions) {}

  /** Whether the replica is from this hub's cluster, judged by its name or else by its objects. */
  async isOwnCluster(name: string, spec: ViewSpec, head: Head, hasCloud: boolean): Promise<boolean> {
    const { guard, names, cache } = this.options;
    if (hasCloud) {
      if (guard.cluster && !names.matches(head) && this.askedAbout !== head.cluster) guard.markUnverified();
      this.askedAbout = head.cluster;
      await guard.verify();
    }
    if (names.matches(head)) return true;
    const last = this.compared.get(name);
    if (last?.generation === head.generation && performance.now() - last.at < COMPARE_AGAIN_MS) return false;
    if (!guard.cluster || cache.catalog.about(NODE_IDENTITY, spec.query).length === 0) return false;
    const replica = await this.read(name, head);
    if (await names.sharesAnObject(spec, replica.contents)) await names.learn(replica.head);
    else this.compared.set(name, { generation: head.generation, at: performance.now() });
    return names.matches(head);
  }

  /** Accepts a current replica of this cluster. If it has a new epoch, the cloud confirms the restore where it can. */
  async accept(name: string, spec: ViewSpec, head: Head, hasCloud: boolean): Promise<void> {
    const { guard, epoch } = this.options;
    if (epoch.hasNewEpoch(name, head) && hasCloud) {
      guard.markUnverified();
      await guard.verify();
    } else if (epoch.hasNewEpoch(name, head)) await this.replace(name, spec, head);
    await epoch.agree(name, head.restoreEpoch);
  }

  /** Replaces the view on disk with the replica. The view's watchers get a 410. */
  async replace(name: string, spec: ViewSpec, head: Head): Promise<void> {
    const { cache, guard } = this.options;
    const { catalog } = cache;
    if (catalog.about(NODE_IDENTITY, spec.query).length === 0) return;
    const replica = await this.read(name, head);
    const { checkpoint, digest } = replica.head;
    const own = catalog.find(spec);
    // Another view with a higher version would look newer, and would be served instead of the replica.
    const newerViews = catalog
      .about(NODE_IDENTITY, spec.query)
      .filter((view) => view !== own && view.record.checkpoint > checkpoint && !this.awaitsOwnReplica(view));
    const isEqual = own?.record.digest === digest && own.record.checkpoint <= checkpoint;
    const outdated = own && !isEqual ? [own, ...newerViews] : newerViews;
    const principal = nodePrincipal(outdated.some(({ record }) => record.pinned) ? "kubelet" : "edgehub");
    await guard.voidThrough(Math.max(0, ...outdated.map(({ record }) => record.checkpoint)));
    await Promise.all(outdated.map((view) => cache.drop(view)));
    if (outdated.length === 0) return;
    await cache.recordList(spec, principal, listingOf(replica));
    for (const view of newerViews) cache.refetch(view);
  }

  private awaitsOwnReplica({ record }: View): boolean {
    const { pool, pooled, epoch } = this.options;
    const name = pooled.nameOf(record.spec);
    const head = name && pool.roster.head(name);
    return Boolean(name && head && epoch.hasNewEpoch(name, head));
  }

  private async read(name: string, { generation }: Head): Promise<Replica> {
    const { session, roster } = this.options.pool;
    const replica = session && (await this.reader.readReplica(session.etcd, new ReplicaKeys(roster.keys, name)));
    if (replica?.head.generation !== generation) throw new Error("the pool's replica has gone or was replaced");
    return replica;
  }
}
