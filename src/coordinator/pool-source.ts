import { Emitter, Notifier, sleep } from "../base/index.js";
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
} from "../cache/index.js";
import { LinkError } from "../cloud/index.js";
import type { WatchEvent } from "../kube/index.js";
import { EtcdError } from "./etcd.js";
import type { Follower } from "./follower.js";
import type { Membership } from "./membership.js";
import type { Pooled } from "./pooled.js";
import { contradicts, Damage, type Head, ReplicaKeys } from "./replica.js";
import { ReplicaReader } from "./replica-reader.js";

export interface Joined {
  pooled: Pooled;
  follower: Follower;
  cache: Pick<Cache, "catalog" | "amend">;
}

/** One pool-scoped view, as a reader asks for it. */
interface Ask extends Joined {
  name: string;
  spec: ViewSpec;
  principal: Principal;
  signal: AbortSignal;
}

/** As long as a watch of the cloud lasts, so that the node's right to it is checked as often. */
const WATCH_MS = 15 * 60_000;
/** That check must not keep a follower with a poor link from the pool, so after this it goes on in the background. */
const CHECK_WAIT_MS = 2_000;
/** How long the check of the cluster may hold up a read of the cloud. Its failure never fails the read. */
const GUARD_WAIT_MS = { list: 1_000, watch: 10_000 };
/** After a read of etcd that failed and yet changed nothing. */
const LOOK_AGAIN_MS = 500;
const HISTORY_LOST: WatchEvent = { type: "ERROR", code: 410, message: "the pool's log does not reach back so far" };

/** The pool before the cloud. Both count in the cloud's versions, so a watch that one ends resumes on the other. */
export class PoolSource implements Source {
  readonly changed = new Emitter();
  private joined: Joined | undefined;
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

  /** Until then, everything comes from the cloud. */
  join(joined: Joined): void {
    this.joined = joined;
    joined.follower.changed.add(() => this.changed.emit());
  }

  origin(spec: ViewSpec): "cloud" | "pool" | undefined {
    const name = this.joined?.pooled.nameOf(spec);
    const origin = name ? this.joined?.follower.origin(name, spec) : this.cloud.origin();
    return origin === "expected" ? "pool" : origin;
  }

  isVouched(spec: ViewSpec): boolean {
    const name = this.joined?.pooled.nameOf(spec);
    return name !== undefined && this.joined?.follower.isCurrent(name, spec) === true;
  }

  async list(
    spec: ViewSpec,
    principal: Principal,
    onProgress: () => void,
    signal: AbortSignal,
    held?: Objects,
  ): Promise<Listing> {
    const ask = this.ask(spec, principal, signal);
    if (!ask) return this.cloud.list(spec, principal, onProgress, signal, held);
    while (await this.awaitPool(ask)) {
      const listing = await this.listReplica(ask, onProgress);
      if (listing) return listing;
    }
    const [listing] = await Promise.all([
      this.cloud.list(spec, principal, onProgress, signal, held),
      this.guard.tryVerify(GUARD_WAIT_MS.list),
    ]);
    ask.follower.denied.delete(ask.name);
    return listing;
  }

  async watch(
    spec: ViewSpec,
    from: ViewState,
    principal: Principal,
    signal: AbortSignal,
  ): Promise<AsyncIterable<WatchEvent[]>> {
    const ask = this.ask(spec, principal, signal);
    if (!ask) return this.cloud.watch(spec, from, principal, signal);
    const head = await this.awaitPool(ask);
    // Where the log does not reach back, the cloud may still have the real events.
    if (head && (from.checkpoint >= head.floor || !this.cloud.origin())) return this.watchReplica(ask, from);
    return this.watchCloud(ask, from);
  }

  async itemKind(spec: ViewSpec, principal: Principal, signal: AbortSignal): Promise<string | undefined> {
    const name = this.joined?.pooled.nameOf(spec);
    const isUsable = name && this.joined?.follower.standing(name, spec) === "vouched";
    return (
      (isUsable && this.joined?.follower.head(name)?.listEnvelope.itemKind) ||
      this.cloud.itemKind(spec, principal, signal)
    );
  }

  private ask(spec: ViewSpec, principal: Principal, signal: AbortSignal): Ask | undefined {
    const name = this.joined?.pooled.nameOf(spec);
    if (!name || !this.joined) return undefined;
    this.joined.follower.want(name, spec);
    return { ...this.joined, name, spec, principal, signal };
  }

  private usableHead({ follower, name, spec }: Ask): Head | undefined {
    return follower.origin(name, spec) === "pool" ? follower.head(name) : undefined;
  }

  /** The copy's head, once it can be used. Nothing where the cloud must answer. */
  private async awaitPool(ask: Ask): Promise<Head | undefined> {
    const { follower, name, spec, signal } = ask;
    for (;;) {
      signal.throwIfAborted();
      const head = this.usableHead(ask);
      if (head) await this.checkWithCloud(ask, head);
      const origin = follower.origin(name, spec);
      if (origin === "pool") return follower.head(name);
      if (origin === "cloud") return undefined;
      if (!origin) throw new LinkError("unreachable", false, "neither the cloud nor the pool can be reached");
      await this.nextChange(signal);
    }
  }

  private async checkWithCloud(ask: Ask, head: Head): Promise<void> {
    const { name, signal } = ask;
    if (!this.cloud.origin() || this.checks.get(name)?.isOverdue) return;
    const check = this.checks.get(name) ?? {
      done: this.check(ask, head).finally(() => this.checks.delete(name)),
      isOverdue: false,
    };
    this.checks.set(name, check);
    const waited = new AbortController();
    await Promise.race([check.done, sleep(CHECK_WAIT_MS, waited.signal)]);
    waited.abort();
    check.isOverdue = true;
    signal.throwIfAborted();
  }

  /** The leader's rights are not this node's, and the leader may not yet know that the cloud was restored. */
  private async check({ follower, name, spec, principal }: Ask, head: Head): Promise<void> {
    // The link's own checks end a request that gets no answer.
    const { signal } = new AbortController();
    const isRefusal = (error: unknown): boolean =>
      error instanceof UpstreamStatusError && [403, 404].includes(error.status);
    try {
      const { version } = await this.cloud.glance(spec.query, principal, signal).catch((error) => {
        // A server that is starting refuses everyone, and does not know custom resources yet.
        if (isRefusal(error)) return this.cloud.glance(spec.query, { ...principal, requireReady: true }, signal);
        throw error;
      });
      if (version > 0 && version < head.checkpoint) follower.reject(name, head.line, "it is ahead of the cloud");
    } catch (error) {
      if (isRefusal(error)) follower.denied.add(name);
    }
  }

  private async listReplica(ask: Ask, onProgress: () => void): Promise<Listing | undefined> {
    const { follower, name, spec, signal } = ask;
    const { session, roster } = this.pool;
    const { lag } = follower.lag.of(name);
    const transfer = this.startTransfer(ask);
    const unsubscribe = session?.etcd.progressed.add(onProgress);
    try {
      lag.expect(follower.head(name)?.checkpoint ?? 0);
      const keys = new ReplicaKeys(roster.keys, name);
      const copy = session && (await this.readers.list.readReplica(session.etcd, keys, transfer.signal));
      if (copy && copy.head.line === this.usableHead(ask)?.line) {
        const { representation, listEnvelope, checkpoint } = copy.head;
        this.noteProgress(ask, checkpoint);
        const confirmedAt = this.isVouched(spec) ? undefined : copy.head.confirmedAt;
        return { representation, listEnvelope, checkpoint, confirmedAt, items: [...copy.contents.items.values()] };
      }
    } catch (error) {
      if (error instanceof Damage) follower.reject(name, error.line, error.message);
      else if (!(error instanceof EtcdError) && !transfer.signal.aborted) throw error;
    } finally {
      unsubscribe?.();
      transfer.end();
    }
    await this.nextChange(signal);
    return undefined;
  }

  /** A read from etcd. Its signal aborts with the reader's, or when the view is to come from the cloud instead. */
  private startTransfer({ follower, name, spec, signal }: Ask): { signal: AbortSignal; end(): void } {
    const view = follower.lag.of(name);
    const life = new AbortController();
    const abort = (): void => life.abort();
    const unsubscribe = this.changed.add(() => this.origin(spec) === "cloud" && abort());
    signal.addEventListener("abort", abort);
    if (signal.aborted) abort();
    view.transfers++;
    view.readAt = performance.now();
    return {
      signal: life.signal,
      end() {
        view.transfers--;
        unsubscribe();
        signal.removeEventListener("abort", abort);
      },
    };
  }

  private noteProgress({ follower, name }: Ask, position: number): void {
    const view = follower.lag.of(name);
    const reached = position >= (follower.head(name)?.checkpoint ?? Infinity) ? Infinity : position;
    view.lag.reach(reached);
    if (reached >= view.resumesTo) view.resumesTo = 0;
  }

  private async nextChange(signal: AbortSignal): Promise<void> {
    const notifier = new Notifier(this.changed);
    await notifier.next(signal, LOOK_AGAIN_MS).finally(() => notifier.close());
  }

  /** Ends as soon as the pool can take over. */
  private async watchCloud(ask: Ask, from: ViewState): Promise<AsyncIterable<WatchEvent[]>> {
    const { follower, name, spec, principal, signal } = ask;
    let position = from.checkpoint;
    const handOver = new AbortController();
    const poolCanTakeOver = (): boolean => position >= (this.usableHead(ask)?.floor ?? Infinity);
    const abort = (): void => handOver.abort();
    const unsubscribe = this.changed.add(() => poolCanTakeOver() && abort());
    const release = (): void => {
      unsubscribe();
      signal.removeEventListener("abort", abort);
    };
    signal.addEventListener("abort", abort);
    async function* relay(batches: AsyncIterable<WatchEvent[]>): AsyncGenerator<WatchEvent[]> {
      try {
        for await (const events of batches) {
          yield events;
          for (const event of events) position = Math.max(position, versionOf(event));
          if (poolCanTakeOver()) return;
        }
      } catch (error) {
        if (!handOver.signal.aborted) throw error;
      } finally {
        release();
        abort();
      }
    }
    try {
      await this.guard.tryVerify(GUARD_WAIT_MS.watch);
      signal.throwIfAborted();
      const batches = await this.cloud.watch(spec, from, principal, handOver.signal);
      follower.denied.delete(name);
      return relay(batches);
    } catch (error) {
      release();
      if (handOver.signal.aborted && !signal.aborted) return this.watch(spec, from, principal, signal);
      throw error;
    }
  }

  /** Reads the log each time that the head moves, so a slow disk holds nothing back in memory. */
  private async *watchReplica(ask: Ask, from: ViewState): AsyncGenerator<WatchEvent[]> {
    const { follower, cache, name, spec, signal } = ask;
    const notifier = new Notifier(this.changed, this.pool.roster.changed);
    const endsAt = performance.now() + WATCH_MS * (1 + Math.random());
    const progress = follower.lag.of(name);
    let position = from.checkpoint;
    const start = follower.head(name);
    if (start && (cache.catalog.find(spec)?.record.checkpoint ?? 0) < start.changedAt)
      progress.resumesTo = start.changedAt;
    try {
      while (!signal.aborted && performance.now() < endsAt && this.origin(spec) === "pool") {
        const head = this.usableHead(ask);
        const view = cache.catalog.find(spec);
        this.noteProgress(ask, position);
        if (head && position < head.floor && this.cloud.origin()) return;
        if (head && position < head.checkpoint) {
          progress.lag.expect(head.checkpoint);
          for await (const events of head.representation === from.representation
            ? this.eventsAfter(position, ask, head)
            : [[HISTORY_LOST]]) {
            const confirmedAt = Math.min(head.confirmedAt, Math.round(Date.now() - follower.lag.ms(name)));
            yield events;
            if (events.includes(HISTORY_LOST)) return;
            position = events.reduce((max, event) => Math.max(max, versionOf(event)), position);
            this.noteProgress(ask, position);
            if (view && !this.isVouched(spec)) await cache.amend(view, { confirmedAt });
          }
          if (position < head.checkpoint) await notifier.next(signal, LOOK_AGAIN_MS);
          continue;
        }
        if (head && view && follower.standing(name, spec) === "vouched" && contradicts(head, view.record))
          follower.contradicted.add(name);
        await notifier.next(signal, endsAt - performance.now());
      }
    } finally {
      notifier.close();
    }
  }

  /** The events up to the head's checkpoint, as they arrive. It stops short if the transfer fails. */
  private async *eventsAfter(position: number, ask: Ask, head: Head): AsyncGenerator<WatchEvent[]> {
    const { session, roster } = this.pool;
    if (!session || position < head.floor) return yield [HISTORY_LOST];
    const [keys, kind] = [new ReplicaKeys(roster.keys, ask.name), head.listEnvelope.itemKind ?? ""];
    const bookmark: WatchEvent = { type: "BOOKMARK", version: head.checkpoint };
    if (position >= head.changedAt) return yield [bookmark];
    const transfer = this.startTransfer(ask);
    try {
      for await (const batches of this.readers.watch.readLog(session.etcd, keys, head, position, transfer.signal)) {
        const changes = batches.flatMap((batch) => batch.changes).filter(({ item }) => item.version > position);
        const events = changes.map((change): WatchEvent => ({ ...change, kind }));
        const isLast = batches.at(-1)?.version === head.changedAt;
        if (isLast && changes.at(-1)?.item.version !== head.checkpoint) events.push(bookmark);
        if (events.length > 0) yield events;
      }
    } catch (error) {
      // The leader may just have trimmed the log. If it is damage, the list that follows finds it too.
      if (error instanceof Damage) yield [HISTORY_LOST];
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
