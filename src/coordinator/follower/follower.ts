import { Emitter, type Log, messageOf, Notifier, type Problems, race } from "../../base/index.js";
import { type CloudSource, nodePrincipal, type ViewSpec } from "../../cache/index.js";
import { DamagedReplicaError, type Head } from "../replica/replica.js";
import { chooseOrigin, type PoolOrigin, type ReplicaState } from "./choose-origin.js";
import { FollowerLag } from "./follower-lag.js";
import { Reconciler, type ReconcilerOptions } from "./reconciler.js";

export interface FollowerOptions extends ReconcilerOptions {
  cloud: Pick<CloudSource, "origin" | "changed">;
  /** A drill rehearses an outage of the whole site, in which the pool has no news. */
  isInDrill(): boolean;
  problems: Problems;
  log: Log;
}

/** The review repeats this often, so that it notices the end of a grace period. */
const REVIEW_MS = 500;
/** A view that was only listed stays wanted this long, as it is likely to be listed again. */
const WANT_MS = 5 * 60_000;
const FOREIGN_PROBLEM = "pool-cluster";

/** Decides for each pool-scoped view whether its replica may be used now, and tells the leader which views it wants. */
export class Follower {
  /** Emits when a view's origin may have changed. */
  readonly changed = new Emitter();
  /** Views that the cloud does not let this node read. */
  readonly denied = new Set<string>();
  /** Views whose replica has other objects than the disk at the same resourceVersion. */
  readonly contradicted = new Set<string>();
  readonly lag: FollowerLag;
  private readonly reconciler: Reconciler;
  private readonly wants = new Map<string, { usedAt: number; notCurrentSince: number | undefined }>();
  /** By view, the generation that could not be read. */
  private readonly damaged = new Map<string, string>();
  private lastEmitted = "";

  constructor(private readonly options: FollowerOptions) {
    this.lag = new FollowerLag(options.pool.headsLag, options.problems);
    this.reconciler = new Reconciler(options);
  }

  origin(name: string, spec: ViewSpec): PoolOrigin {
    const { pool, cache, cloud } = this.options;
    const want = this.wants.get(name);
    const since = want?.notCurrentSince ?? performance.now();
    const isEtcdDown = !want && !pool.session && !pool.isStarting;
    return chooseOrigin({
      replica: this.replicaState(name, spec),
      isTooSlow: this.lag.isTooSlow,
      hasCloud: cloud.origin() !== undefined,
      hasLeader: pool.leader !== undefined,
      isOnDisk: cache.catalog.find(spec) !== undefined,
      waitedMs: isEtcdDown ? Infinity : performance.now() - since,
    });
  }

  replicaState(name: string, spec: ViewSpec): ReplicaState {
    const { pool, cache, epoch } = this.options;
    if (pool.role === "leader" || this.denied.has(name) || this.options.isInDrill()) return "excluded";
    if (pool.leader && pool.roster.leaderStatus?.refused.includes(name)) return "excluded";
    const head = this.head(name);
    if (!head || !epoch.sharesHistory(name, head) || this.damaged.get(name) === head.generation) return "unavailable";
    if (this.isKeptCurrent(head)) return "current";
    return head.checkpoint > (cache.catalog.find(spec)?.record.checkpoint ?? 0) ? "ahead" : "unavailable";
  }

  /** Whether a leader keeps the replica current, and this hub keeps up with the replica. */
  isCurrent(name: string, spec: ViewSpec): boolean {
    const isBehind = this.lag.isLate(name) || this.lag.of(name).catchUpVersion > 0 || this.contradicted.has(name);
    return !isBehind && this.replicaState(name, spec) === "current";
  }

  head(name: string): Head | undefined {
    const { session, roster } = this.options.pool;
    return session && roster.head(name);
  }

  want(name: string, spec: ViewSpec): void {
    const now = performance.now();
    const known = this.wants.get(name);
    const notCurrentSince = known ? known.notCurrentSince : this.origin(name, spec) === "cloud" ? -Infinity : now;
    this.wants.set(name, { usedAt: now, notCurrentSince });
    if (!known) this.review();
  }

  /** Stops using this generation of the replica, and asks the leader for a new one. */
  reject(name: string, generation: string, cause: string): void {
    this.options.log.warn(
      { view: name, cause },
      "the pool's replica is not used until its leader has written it again",
    );
    this.damaged.set(name, generation);
    this.review();
  }

  /** The views that this hub reads, and where from. */
  sources(): Record<string, string> {
    const wanted = [...this.options.pooled.specs].filter(([name]) => this.wants.has(name));
    return Object.fromEntries(wanted.map(([name, spec]) => [name, this.origin(name, spec) ?? "cache"]));
  }

  async run(signal: AbortSignal): Promise<void> {
    const { pool, cloud } = this.options;
    const repeat = async (step: () => unknown, inner: AbortSignal): Promise<void> => {
      const notifier = new Notifier(pool.changed, pool.roster.changed, cloud.changed);
      try {
        while (!inner.aborted) {
          await step();
          await notifier.next(inner, REVIEW_MS);
        }
      } finally {
        notifier.close();
      }
    };
    await race(signal, [
      (inner) => repeat(() => this.review(), inner),
      (inner) => repeat(() => this.reconcileAll(), inner),
    ]);
  }

  /** Trusts the leader's status only if it lists our current etcd lease. A restored etcd holds stale ones. */
  private isKeptCurrent({ generation }: Head): boolean {
    const { session, roster } = this.options.pool;
    const { leaderStatus } = roster;
    return Boolean(
      session && leaderStatus?.sessions.includes(session.lease) && leaderStatus.current.includes(generation),
    );
  }

  private review(): void {
    const { pool, pooled, cache, cloud, guard } = this.options;
    const now = performance.now();
    const checkpoints = new Map<string, number>();
    const late: string[] = [];
    for (const [name, spec] of pooled.specs) {
      const view = cache.catalog.find(spec);
      const reflector = view && cache.reflectorOf(view);
      // On the leader, one of the mirror's watchers is the publisher, which does not count as a reader.
      const isRead = reflector && (pool.role !== "leader" || reflector.mirror.watchers > 1);
      const want = this.wants.get(name) ?? (isRead ? { usedAt: now, notCurrentSince: -Infinity } : undefined);
      if (!want) continue;
      const head = this.origin(name, spec) === "pool" && this.head(name);
      if (head && (this.lag.of(name).transfers > 0 || reflector)) checkpoints.set(name, head.checkpoint);
      if (head && this.lag.isLate(name)) late.push(head.generation);
      if (isRead) want.usedAt = now;
      want.notCurrentSince = this.replicaState(name, spec) === "current" ? undefined : (want.notCurrentSince ?? now);
      if (now - want.usedAt > WANT_MS) this.wants.delete(name);
      else this.wants.set(name, want);
    }
    this.lag.review(checkpoints, cloud.origin() !== undefined);
    const [wants, damaged] = [[...this.wants.keys()].sort(), [...this.damaged.values()]];
    const fields = { wants, damaged, late, cluster: guard.cluster };
    const state = JSON.stringify([fields, [...pooled.specs].map(([name, spec]) => this.origin(name, spec))]);
    if (state === this.lastEmitted) return;
    this.lastEmitted = state;
    pool.own.updateMember(fields);
    this.changed.emit();
  }

  /** Checks each replica against the disk. Unlike `review`, it may wait for the cloud or the disk. */
  private async reconcileAll(): Promise<void> {
    const { pool, pooled, cache, cloud, problems, log } = this.options;
    const hasCloud = cloud.origin() !== undefined;
    const results: (boolean | undefined)[] = [];
    for (const [name, spec] of pool.role === "follower" && !this.options.isInDrill() ? pooled.specs : []) {
      try {
        results.push(await this.reconcile(name, spec, hasCloud));
        // With no leader and no cloud, a newer replica is copied to disk before anyone asks, because etcd may fail too.
        const view = !hasCloud && this.replicaState(name, spec) === "ahead" && cache.catalog.find(spec);
        const objects = view && (await view.read());
        if (view && objects) cache.watch({ view, objects }, nodePrincipal("edgehub"));
      } catch (error) {
        if (error instanceof DamagedReplicaError) this.reject(name, error.generation, error.message);
        log.debug({ cause: messageOf(error) }, "the pool's replica could not be checked against the cloud or the disk");
        return;
      }
    }
    const isForeign = results.includes(false) && !results.includes(true) && this.options.guard.cluster !== "";
    if (!isForeign) return problems.clear(FOREIGN_PROBLEM);
    problems.report({
      code: FOREIGN_PROBLEM,
      message: `the leader of pool ${JSON.stringify(pool.name)} mirrors another cluster, so its replicas are not used`,
      hint: "give each cluster's pools a --nodepool-name or --coordinator-storage-prefix of their own",
    });
  }

  /** Resolves to whether the replica is from this hub's cluster, or to undefined if there is no current replica. */
  private async reconcile(name: string, spec: ViewSpec, hasCloud: boolean): Promise<boolean | undefined> {
    const { epoch, names } = this.options;
    const head = this.head(name);
    if (!head || !this.isKeptCurrent(head) || this.damaged.get(name) === head.generation) return undefined;
    if (!epoch.sharesHistory(name, head)) {
      if (!(await this.reconciler.isOwnCluster(name, spec, head, hasCloud))) return false;
      await this.reconciler.accept(name, spec, head, hasCloud);
      this.review();
    } else if (this.contradicted.has(name)) {
      await this.reconciler.replace(name, spec, head);
      await epoch.agree(name, head.restoreEpoch);
    }
    this.contradicted.delete(name);
    await names.learn(head);
    return true;
  }
}
