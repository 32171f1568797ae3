/**
 * The cache's source of views in a pool. It reads a pool-scoped view from its replica where it can, and everything else
 * from the cloud.
 *
 * Invariants:
 * - Both use the cloud's resourceVersions, so a watch that ends on one resumes on the other with no relist.
 * - A watch gets every event after its version. Where the log starts later, it goes to the cloud or gets a 410.
 * - While the link is up, the cloud is asked whether this node may read the view.
 *
 * Example: a follower watches the replica and is at version 120 when etcd stops. That watch ends, and the reflector's
 * next one goes to the cloud, from 120. When etcd is back and the log covers the follower's version, the cloud watch
 * ends in turn, and the next one reads the log.
 */
import { Emitter, Notifier, sleepUntil, waitAtMost } from "../../base/index.js";
import {
  type Cache,
  type CloudSource,
  type ClusterGuard,
  type Listing,
  type Objects,
  type Principal,
  type Source,
  UpstreamStatusError,
  type ViewSpec,
  type ViewState,
} from "../../cache/index.js";
import { LinkError } from "../../cloud/index.js";
import type { WatchEvent } from "../../kube/index.js";
import { EtcdError } from "../etcd/client.js";
import type { Membership } from "../membership/membership.js";
import type { PooledViews } from "../replica/pooled-views.js";
import { contradicts, DamagedReplicaError, type Head, ReplicaKeys } from "../replica/replica.js";
import { listingOf, ReplicaReader } from "../replica/replica-reader.js";
import type { Follower } from "./follower.js";

interface PoolSourceOptions {
  pooled: PooledViews;
  follower: Follower;
  cache: Pick<Cache, "catalog" | "amend">;
}

/** One list or watch of a pool-scoped view. */
interface ViewRequest extends PoolSourceOptions {
  name: string;
  spec: ViewSpec;
  principal: Principal;
  signal: AbortSignal;
}

/** A watch of a replica lasts as long as one of the cloud, so that the node's permission is checked as often. */
const WATCH_MS = 15 * 60_000;
/** After this the permission check continues in the background, so that a poor link does not block the pool. */
const CHECK_WAIT_MS = 2_000;
/** How long the check of the cluster may delay a read of the cloud. Its failure never fails the read. */
const GUARD_WAIT_MS = { list: 1_000, watch: 10_000 };
/** The pause after a read of etcd that failed, unless something changes sooner. */
const RETRY_MS = 500;
const HISTORY_LOST: WatchEvent = { type: "ERROR", code: 410, message: "the pool's log does not reach back so far" };

export class PoolSource implements Source {
  readonly changed = new Emitter();
  private options: PoolSourceOptions | undefined;
  /** A list and a watch of one view may run at the same time. */
  private readonly readers = { list: new ReplicaReader(), watch: new ReplicaReader() };
  /** The checks with the cloud that are under way, by view. */
  private readonly checks = new Map<string, { done: Promise<void>; isOverdue: boolean }>();

  constructor(
    private readonly pool: Membership,
    private readonly cloud: CloudSource,
    private readonly guard: ClusterGuard,
  ) {
    cloud.changed.add(() => this.changed.emit());
  }

  /** Until this is called, everything comes from the cloud. */
  attach(options: PoolSourceOptions): void {
    this.options = options;
    options.follower.changed.add(() => this.changed.emit());
  }

  origin(spec: ViewSpec): "cloud" | "pool" | undefined {
    const name = this.options?.pooled.nameOf(spec);
    const origin = name ? this.options?.follower.origin(name, spec) : this.cloud.origin();
    return origin === "expected" ? "pool" : origin;
  }

  isReplicaCurrent(spec: ViewSpec): boolean {
    const name = this.options?.pooled.nameOf(spec);
    return name !== undefined && this.options?.follower.isCurrent(name, spec) === true;
  }

  async list(
    spec: ViewSpec,
    principal: Principal,
    onProgress: () => void,
    signal: AbortSignal,
    held?: Objects,
  ): Promise<Listing> {
    const request = this.requestFor(spec, principal, signal);
    if (!request) return this.cloud.list(spec, principal, onProgress, signal, held);
    while (await this.awaitPool(request)) {
      const listing = await this.listReplica(request, onProgress);
      if (listing) return listing;
    }
    const [listing] = await Promise.all([
      this.cloud.list(spec, principal, onProgress, signal, held),
      this.guard.tryVerify(GUARD_WAIT_MS.list),
    ]);
    request.follower.denied.delete(request.name);
    return listing;
  }

  async watch(
    spec: ViewSpec,
    from: ViewState,
    principal: Principal,
    signal: AbortSignal,
  ): Promise<AsyncIterable<WatchEvent[]>> {
    const request = this.requestFor(spec, principal, signal);
    if (!request) return this.cloud.watch(spec, from, principal, signal);
    const head = await this.awaitPool(request);
    // Where the log does not reach back, the cloud may still have the real events.
    if (head && (from.checkpoint >= head.logStartVersion || !this.cloud.origin()))
      return this.watchReplica(request, from);
    return this.watchCloud(request, from);
  }

  async itemKind(spec: ViewSpec, principal: Principal, signal: AbortSignal): Promise<string | undefined> {
    const name = this.options?.pooled.nameOf(spec);
    const isUsable = name && this.options?.follower.replicaState(name, spec) === "current";
    return (
      (isUsable && this.options?.follower.head(name)?.listEnvelope.itemKind) ||
      this.cloud.itemKind(spec, principal, signal)
    );
  }

  private requestFor(spec: ViewSpec, principal: Principal, signal: AbortSignal): ViewRequest | undefined {
    const name = this.options?.pooled.nameOf(spec);
    if (!name || !this.options) return undefined;
    this.options.follower.want(name, spec);
    return { ...this.options, name, spec, principal, signal };
  }

  private usableHead({ follower, name, spec }: ViewRequest): Head | undefined {
    return follower.origin(name, spec) === "pool" ? follower.head(name) : undefined;
  }

  /** Waits until the replica can be used, and returns its head. Returns undefined if the cloud must answer. */
  private async awaitPool(request: ViewRequest): Promise<Head | undefined> {
    const { follower, name, spec, signal } = request;
    for (;;) {
      signal.throwIfAborted();
      const head = this.usableHead(request);
      if (head) await this.checkWithCloud(request, head);
      const origin = follower.origin(name, spec);
      if (origin === "pool") return follower.head(name);
      if (origin === "cloud") return undefined;
      if (!origin) throw new LinkError("unreachable", false, "neither the cloud nor the pool can be reached");
      await sleepUntil(RETRY_MS, [this.changed], signal);
    }
  }

  private async checkWithCloud(request: ViewRequest, head: Head): Promise<void> {
    const { name, signal } = request;
    if (!this.cloud.origin() || this.checks.get(name)?.isOverdue) return;
    const check = this.checks.get(name) ?? {
      done: this.check(request, head).finally(() => this.checks.delete(name)),
      isOverdue: false,
    };
    this.checks.set(name, check);
    await waitAtMost(CHECK_WAIT_MS, check.done);
    check.isOverdue = true;
    signal.throwIfAborted();
  }

  /** Checks this node's own permission, which may differ from the leader's, and that the cloud was not restored. */
  private async check({ follower, name, spec, principal }: ViewRequest, head: Head): Promise<void> {
    // No timeout is needed, because the link's health checks end a request that gets no response.
    const { signal } = new AbortController();
    const isRefusal = (error: unknown): boolean =>
      error instanceof UpstreamStatusError && [403, 404].includes(error.status);
    try {
      const { version } = await this.cloud.probeList(spec.query, principal, signal).catch((error) => {
        // A server that is starting refuses everyone, and does not know custom resources yet.
        if (isRefusal(error)) return this.cloud.probeList(spec.query, { ...principal, requireReady: true }, signal);
        throw error;
      });
      if (version > 0 && version < head.checkpoint) follower.reject(name, head.generation, "it is ahead of the cloud");
    } catch (error) {
      if (isRefusal(error)) follower.denied.add(name);
    }
  }

  private async listReplica(request: ViewRequest, onProgress: () => void): Promise<Listing | undefined> {
    const { follower, name, spec, signal } = request;
    const { session, roster } = this.pool;
    const { lag } = follower.lag.of(name);
    const transfer = this.startTransfer(request);
    const unsubscribe = session?.etcd.progressed.add(onProgress);
    try {
      lag.expect(follower.head(name)?.checkpoint ?? 0);
      const keys = new ReplicaKeys(roster.keys, name);
      const replica = session && (await this.readers.list.readReplica(session.etcd, keys, transfer.signal));
      if (replica && replica.head.generation === this.usableHead(request)?.generation) {
        this.noteProgress(request, replica.head.checkpoint);
        return { ...listingOf(replica), ...(this.isReplicaCurrent(spec) && { confirmedAt: undefined }) };
      }
    } catch (error) {
      if (error instanceof DamagedReplicaError) follower.reject(name, error.generation, error.message);
      else if (!(error instanceof EtcdError) && !transfer.signal.aborted) throw error;
    } finally {
      unsubscribe?.();
      transfer.end();
    }
    await sleepUntil(RETRY_MS, [this.changed], signal);
    return undefined;
  }

  /** Starts a read from etcd. Its signal aborts with the caller's, or when the view's origin becomes the cloud. */
  private startTransfer({ follower, name, spec, signal }: ViewRequest): { signal: AbortSignal; end(): void } {
    const view = follower.lag.of(name);
    const transfer = this.abortWhen(signal, () => this.origin(spec) === "cloud");
    view.transfers++;
    view.readAt = performance.now();
    return {
      signal: transfer.signal,
      end() {
        view.transfers--;
        transfer.release();
      },
    };
  }

  /** A signal that aborts with `outer`, or at a change after which `condition` holds, until it is released. */
  private abortWhen(outer: AbortSignal, condition: () => boolean): AbortController & { release(): void } {
    const controller = new AbortController();
    const abort = (): void => controller.abort();
    const unsubscribe = this.changed.add(() => condition() && abort());
    outer.addEventListener("abort", abort);
    if (outer.aborted) abort();
    const release = (): void => {
      unsubscribe();
      outer.removeEventListener("abort", abort);
    };
    return Object.assign(controller, { release });
  }

  private noteProgress({ follower, name }: ViewRequest, position: number): void {
    const view = follower.lag.of(name);
    const reached = position >= (follower.head(name)?.checkpoint ?? Infinity) ? Infinity : position;
    view.lag.reach(reached);
    if (reached >= view.catchUpVersion) view.catchUpVersion = 0;
  }

  /** Watches the cloud, and ends as soon as the pool can take over. */
  private async watchCloud(request: ViewRequest, from: ViewState): Promise<AsyncIterable<WatchEvent[]>> {
    const { follower, name, spec, principal, signal } = request;
    let position = from.checkpoint;
    const poolCanTakeOver = (): boolean => position >= (this.usableHead(request)?.logStartVersion ?? Infinity);
    const handOver = this.abortWhen(signal, poolCanTakeOver);
    async function* forward(batches: AsyncIterable<WatchEvent[]>): AsyncGenerator<WatchEvent[]> {
      try {
        for await (const events of batches) {
          yield events;
          for (const event of events) position = Math.max(position, versionOf(event));
          if (poolCanTakeOver()) return;
        }
      } catch (error) {
        if (!handOver.signal.aborted) throw error;
      } finally {
        handOver.release();
        handOver.abort();
      }
    }
    try {
      await this.guard.tryVerify(GUARD_WAIT_MS.watch);
      signal.throwIfAborted();
      const batches = await this.cloud.watch(spec, from, principal, handOver.signal);
      follower.denied.delete(name);
      return forward(batches);
    } catch (error) {
      handOver.release();
      if (handOver.signal.aborted && !signal.aborted) return this.watch(spec, from, principal, signal);
      throw error;
    }
  }

  /** Reads the log each time that the head moves. Events are pulled, so none pile up in memory behind a slow disk. */
  private async *watchReplica(request: ViewRequest, from: ViewState): AsyncGenerator<WatchEvent[]> {
    const { follower, cache, name, spec, signal } = request;
    const notifier = new Notifier(this.changed, this.pool.roster.changed);
    const endsAt = performance.now() + WATCH_MS * (1 + Math.random());
    const progress = follower.lag.of(name);
    let position = from.checkpoint;
    const start = follower.head(name);
    if (start && (cache.catalog.find(spec)?.record.checkpoint ?? 0) < start.lastChangeVersion)
      progress.catchUpVersion = start.lastChangeVersion;
    try {
      while (!signal.aborted && performance.now() < endsAt && this.origin(spec) === "pool") {
        const head = this.usableHead(request);
        const view = cache.catalog.find(spec);
        this.noteProgress(request, position);
        if (head && position < head.logStartVersion && this.cloud.origin()) return;
        if (head && position < head.checkpoint) {
          progress.lag.expect(head.checkpoint);
          for await (const events of head.representation === from.representation
            ? this.eventsAfter(position, request, head)
            : [[HISTORY_LOST]]) {
            const confirmedAt = Math.min(head.confirmedAt, Math.round(Date.now() - follower.lag.ms(name)));
            yield events;
            if (events.includes(HISTORY_LOST)) return;
            position = events.reduce((max, event) => Math.max(max, versionOf(event)), position);
            this.noteProgress(request, position);
            if (view && !this.isReplicaCurrent(spec)) await cache.amend(view, { confirmedAt });
          }
          if (position < head.checkpoint) await notifier.next(signal, RETRY_MS);
          continue;
        }
        if (head && view && follower.replicaState(name, spec) === "current" && contradicts(head, view.record))
          follower.contradicted.add(name);
        await notifier.next(signal, endsAt - performance.now());
      }
    } finally {
      notifier.close();
    }
  }

  /** Yields the events up to the head's checkpoint as they arrive. It stops early if the transfer fails. */
  private async *eventsAfter(position: number, request: ViewRequest, head: Head): AsyncGenerator<WatchEvent[]> {
    const { session, roster } = this.pool;
    if (!session || position < head.logStartVersion) return yield [HISTORY_LOST];
    const [keys, kind] = [new ReplicaKeys(roster.keys, request.name), head.listEnvelope.itemKind ?? ""];
    const bookmark: WatchEvent = { type: "BOOKMARK", version: head.checkpoint };
    if (position >= head.lastChangeVersion) return yield [bookmark];
    const transfer = this.startTransfer(request);
    try {
      for await (const batches of this.readers.watch.readLog(session.etcd, keys, head, position, transfer.signal)) {
        const changes = batches.flatMap((batch) => batch.changes).filter(({ item }) => item.version > position);
        const events = changes.map((change): WatchEvent => ({ ...change, kind }));
        const isLast = batches.at(-1)?.version === head.lastChangeVersion;
        if (isLast && changes.at(-1)?.item.version !== head.checkpoint) events.push(bookmark);
        if (events.length > 0) yield events;
      }
    } catch (error) {
      // The leader may just have trimmed the log. If the replica is really damaged, the list that follows finds that.
      if (error instanceof DamagedReplicaError) yield [HISTORY_LOST];
      else if (!(error instanceof EtcdError) && !transfer.signal.aborted) throw error;
    } finally {
      transfer.end();
    }
  }
}

function versionOf(event: WatchEvent): number {
  if (event.type === "ERROR") return 0;
  return event.type === "BOOKMARK" ? event.version : event.item.version;
}
