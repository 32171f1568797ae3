import { Listeners } from "../base/listeners.js";
import type { Asker } from "../cache/asker.js";
import type { Catalog } from "../cache/catalog.js";
import type { CloudSource } from "../cache/cloud-source.js";
import type { ClusterGuard } from "../cache/cluster-guard.js";
import type { Objects } from "../cache/objects.js";
import { type Listing, Refusal, type Source } from "../cache/source.js";
import type { ViewSpec, ViewState } from "../cache/view-record.js";
import { LinkError } from "../cloud/contract.js";
import type { WatchEvent } from "../kube/codec.js";
import { Bell } from "./bell.js";
import { CopyKeys, contradicts, Damage, type Head, readCopy, readLog } from "./copy.js";
import { EtcdError } from "./etcd.js";
import type { Follower } from "./follower.js";
import type { Membership } from "./membership.js";
import type { Pooled } from "./pooled.js";

export interface Joined {
  pooled: Pooled;
  follower: Follower;
  catalog: Catalog;
}

/** One pool-scoped view, as a reader asks for it. */
interface Ask extends Joined {
  name: string;
  spec: ViewSpec;
  asker: Asker;
  signal: AbortSignal;
}

/** As long as a watch of the cloud lasts, so that the node's right to it is checked as often. */
const WATCH_MS = 15 * 60_000;
/** That check must not keep a follower with a poor link from the pool. */
const CHECK_LIMIT_MS = 2_000;
/** After a read of etcd that failed and yet changed nothing. */
const LOOK_AGAIN_MS = 500;
const HISTORY_LOST: WatchEvent = { type: "ERROR", code: 410, message: "the pool's log does not reach back so far" };

/** The pool before the cloud. Both count in the cloud's versions, so a watch that one ends resumes on the other. */
export class PoolSource implements Source {
  readonly changed = new Listeners();
  private joined: Joined | undefined;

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
    return name !== undefined && this.joined?.follower.standing(name, spec) === "vouched";
  }

  async list(
    spec: ViewSpec,
    asker: Asker,
    onProgress: () => void,
    signal: AbortSignal,
    held?: Objects,
  ): Promise<Listing> {
    const ask = this.ask(spec, asker, signal);
    if (!ask) return this.cloud.list(spec, asker, onProgress, signal, held);
    while (await this.awaitPool(ask)) {
      const listing = await this.listCopy(ask);
      if (listing) return listing;
    }
    const [listing] = await Promise.all([this.cloud.list(spec, asker, onProgress, signal, held), this.guard.verify()]);
    ask.follower.denied.delete(ask.name);
    return listing;
  }

  async watch(
    spec: ViewSpec,
    from: ViewState,
    asker: Asker,
    signal: AbortSignal,
  ): Promise<AsyncIterable<WatchEvent[]>> {
    const ask = this.ask(spec, asker, signal);
    if (!ask) return this.cloud.watch(spec, from, asker, signal);
    const head = await this.awaitPool(ask);
    // Where the log does not reach back, the cloud may still have the real events.
    if (head && (from.checkpoint >= head.floor || !this.cloud.origin())) return this.watchCopy(ask, from);
    return this.watchCloud(ask, from);
  }

  async itemKind(spec: ViewSpec, asker: Asker, signal: AbortSignal): Promise<string | undefined> {
    const name = this.isVouched(spec) && this.joined?.pooled.nameOf(spec);
    return (name && this.joined?.follower.head(name)?.shell.itemKind) || this.cloud.itemKind(spec, asker, signal);
  }

  private ask(spec: ViewSpec, asker: Asker, signal: AbortSignal): Ask | undefined {
    const name = this.joined?.pooled.nameOf(spec);
    if (!name || !this.joined) return undefined;
    this.joined.follower.want(name, spec);
    return { ...this.joined, name, spec, asker, signal };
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

  /** The leader's rights are not this node's, and the leader may not yet know that the cloud was restored. */
  private async checkWithCloud({ follower, name, spec, asker }: Ask, head: Head): Promise<void> {
    if (!this.cloud.origin()) return;
    try {
      const { version } = await this.cloud.glance(spec.query, asker, AbortSignal.timeout(CHECK_LIMIT_MS));
      if (version > 0 && version < head.checkpoint) follower.reject(name, head.line, "it is ahead of the cloud");
    } catch (error) {
      if (error instanceof Refusal && (error.status === 403 || error.status === 404)) follower.denied.add(name);
    }
  }

  private async listCopy(ask: Ask): Promise<Listing | undefined> {
    const { follower, name, spec, signal } = ask;
    const { session, roster } = this.pool;
    try {
      const copy = session && (await readCopy(session.etcd, new CopyKeys(roster.keys, name)));
      if (copy && copy.head.line === this.usableHead(ask)?.line) {
        const { form, shell, checkpoint } = copy.head;
        const confirmedAt = this.isVouched(spec) ? undefined : copy.head.confirmedAt;
        return { form, shell, checkpoint, confirmedAt, items: [...copy.contents.items.values()] };
      }
    } catch (error) {
      if (error instanceof Damage) follower.reject(name, error.line, error.message);
      else if (!(error instanceof EtcdError)) throw error;
    }
    await this.nextChange(signal);
    return undefined;
  }

  private async nextChange(signal: AbortSignal): Promise<void> {
    const bell = new Bell(this.changed);
    await bell.next(signal, LOOK_AGAIN_MS).finally(() => bell.close());
  }

  /** Ends as soon as the pool can take over. */
  private async watchCloud(ask: Ask, from: ViewState): Promise<AsyncIterable<WatchEvent[]>> {
    const { follower, name, spec, asker, signal } = ask;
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
      await this.guard.verify();
      signal.throwIfAborted();
      const batches = await this.cloud.watch(spec, from, asker, handOver.signal);
      follower.denied.delete(name);
      return relay(batches);
    } catch (error) {
      release();
      if (handOver.signal.aborted && !signal.aborted) return this.watch(spec, from, asker, signal);
      throw error;
    }
  }

  /** Reads the log each time that the head moves, so a slow disk holds nothing back in memory. */
  private async *watchCopy(ask: Ask, from: ViewState): AsyncGenerator<WatchEvent[]> {
    const { follower, catalog, name, spec, signal } = ask;
    const bell = new Bell(this.changed, this.pool.roster.changed);
    const endsAt = performance.now() + WATCH_MS * (1 + Math.random());
    let position = from.checkpoint;
    try {
      while (!signal.aborted && performance.now() < endsAt && this.origin(spec) === "pool") {
        const head = this.usableHead(ask);
        const view = catalog.find(spec);
        if (head && position < head.floor && this.cloud.origin()) return;
        if (head && position < head.checkpoint) {
          const isVouched = this.isVouched(spec);
          const events = head.form === from.form ? await this.eventsAfter(position, name, head) : [HISTORY_LOST];
          yield events;
          if (events.includes(HISTORY_LOST)) return;
          if (!isVouched) await view?.amend({ confirmedAt: head.confirmedAt });
          position = head.checkpoint;
        } else if (head && view && follower.standing(name, spec) === "vouched" && contradicts(head, view.record)) {
          await catalog.drop(view);
          return;
        } else await bell.next(signal, endsAt - performance.now());
      }
    } finally {
      bell.close();
    }
  }

  private async eventsAfter(position: number, name: string, head: Head): Promise<WatchEvent[]> {
    const { session, roster } = this.pool;
    if (!session || position < head.floor) return [HISTORY_LOST];
    try {
      const changes = await readLog(session.etcd, new CopyKeys(roster.keys, name), head, position);
      const kind = head.shell.itemKind ?? "";
      const events: WatchEvent[] = changes.flatMap((it) => (it.item.version > position ? { ...it, kind } : []));
      const isQuietSince = head.checkpoint > head.changedAt || events.length === 0;
      return isQuietSince ? [...events, { type: "BOOKMARK", version: head.checkpoint }] : events;
    } catch (error) {
      // The leader may just have trimmed the log. If it is damage, the list that follows finds it too.
      if (error instanceof Damage) return [HISTORY_LOST];
      throw error;
    }
  }
}

function versionOf(event: WatchEvent): number {
  if (event.type === "ERROR") return 0;
  return event.type === "BOOKMARK" ? event.version : event.item.version;
}
