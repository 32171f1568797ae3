import type { Log } from "../base/log.js";
import { queryPath } from "../kube/query.js";
import { type Asker, nodeAsker } from "./asker.js";
import type { Catalog } from "./catalog.js";
import type { CloudSource } from "./cloud-source.js";
import type { ClusterGuard } from "./cluster-guard.js";
import { keepWithinLimits } from "./eviction.js";
import { Feed } from "./feed.js";
import { Mirror } from "./mirror.js";
import { refetchLost } from "./refetch.js";
import { voidedBy } from "./refusals.js";
import { SharedFetches } from "./shared-fetch.js";
import { Singles } from "./singles.js";
import { type Listing, Refusal, type Source } from "./source.js";
import type { Storage } from "./storage.js";
import type { View } from "./view.js";
import { type ViewSpec, viewKey } from "./view-record.js";
import type { Witness } from "./witness.js";

export interface CacheNeeds {
  storage: Storage;
  source: Source;
  guard: ClusterGuard;
  cloud: Pick<CloudSource, "object">;
  maxBytes: number;
  log: Log;
}

/** A shared list that has moved no byte for this long is given up, so that the next reader starts a new one. */
const LIST_SILENCE_MS = 20_000;

/** Fills views from the source, keeps the watched ones current, and forgets what it must. */
export class Cache {
  readonly catalog: Catalog;
  readonly singles: Singles;
  private readonly feeds = new Map<View, Feed>();
  private readonly lists = new SharedFetches<Witness>();
  private readonly life = new AbortController();

  constructor(private readonly needs: CacheNeeds) {
    const { catalog, failedKeys } = needs.storage;
    this.catalog = catalog;
    this.singles = new Singles(catalog);
    catalog.lost.add(({ spec, pinned }) => {
      if (pinned) failedKeys.add({ key: viewKey(spec), what: queryPath(spec.query), refetch: spec });
    });
  }

  /** False in `--working-mode cloud`, where a view lives only while it is watched. */
  get keeps(): boolean {
    return this.needs.storage.folders !== undefined;
  }

  get upstreamWatches(): number {
    return this.feeds.size;
  }

  origin(spec: ViewSpec): "cloud" | "pool" | undefined {
    return this.needs.source.origin(spec);
  }

  isVouched(spec: ViewSpec): boolean {
    return this.needs.source.isVouched?.(spec) ?? false;
  }

  get originChanged(): Source["changed"] {
    return this.needs.source.changed;
  }

  /**
   * Whether `version` may belong to a cluster that was since replaced or restored. The new one may have passed it, so
   * only the versions that this mirror has itself been through count as the new one's.
   */
  isVoid(version: number, mirror: Mirror): boolean {
    const isOurs = mirror.remembers(version) && version <= mirror.view.record.checkpoint;
    return !isOurs && version <= this.needs.guard.voidUpTo;
  }

  /** Waits until what the cloud says now can be stored beside what it said before. */
  async verified(): Promise<void> {
    await this.needs.guard.verify();
  }

  /** Lists the view from its source. With `latest`, a list that is already under way will not do. */
  refresh(spec: ViewSpec, asker: Asker, latest: boolean, onProgress: () => void = () => {}): Promise<Witness> {
    const fetch = async (progress: () => void): Promise<Witness> => {
      const silence = new AbortController();
      const timer = setTimeout(() => silence.abort(), LIST_SILENCE_MS);
      const moved = (): void => {
        timer.refresh();
        progress();
      };
      try {
        const origin = this.origin(spec);
        const before = this.catalog.find(spec);
        const floor = origin === "cloud" ? before?.record.checkpoint : 0;
        const listing = this.needs.source.list(spec, asker, moved, silence.signal, await before?.read());
        const [listed] = await Promise.all([listing, origin === "cloud" && this.verified()]);
        return await this.store(spec, asker, listed, before?.isDropped ? 0 : floor);
      } catch (error) {
        if (error instanceof Refusal) await this.refused(spec, error);
        throw error;
      } finally {
        clearTimeout(timer);
        silence.abort();
      }
    };
    return this.lists.join(viewKey(spec), latest, fetch, onProgress);
  }

  /** Reads one object from the cloud and keeps it. `spec.query` names it. */
  async fetchObject(spec: ViewSpec, asker: Asker, signal: AbortSignal): Promise<void> {
    const [answer] = await Promise.all([this.needs.cloud.object(spec, asker, signal), this.verified()]);
    if (answer.is === "object")
      await this.singles.noteObject(asker, spec.query, answer.form, answer.shell, answer.item);
  }

  /** Takes a complete list. `floor` is a version that the cloud had reached before it was asked for the latest. */
  async store(spec: ViewSpec, asker: Asker, { items, ...state }: Listing, floor = 0): Promise<Witness> {
    if (state.checkpoint < floor)
      await this.needs.guard.reset("a list is older than the cache, so the cloud was restored");
    const held = this.catalog.find(spec);
    if (held && held.record.form !== state.form) await this.catalog.drop(held);
    const view = await this.catalog.ensure(spec);
    const objects = view.peek();
    await view.replace(asker, state, items);
    if (!objects || !view.isKnown) throw new Error("the view was dropped while it was stored");
    await this.singles.forgetPages(spec);
    return { view, objects };
  }

  /** Forgets what the refusal of a request for `spec` makes void. */
  async refused(spec: ViewSpec, { status }: Pick<Refusal, "status">): Promise<void> {
    await Promise.all(voidedBy(this.catalog, spec, status).map((view) => this.catalog.drop(view)));
  }

  feedOf(view: View): Feed | undefined {
    return this.feeds.get(view);
  }

  /** The view's feed, started if it was dormant. */
  follow({ view, objects }: Witness, asker: Asker): Feed {
    const running = this.feeds.get(view);
    if (running) return running;
    const { source, guard, log } = this.needs;
    const { spec } = view.record;
    const feed = new Feed(new Mirror(view, objects), asker, {
      source,
      log,
      relist: (by) => this.refresh(spec, by, true),
      verify: async (afterFailure) => {
        if (source.origin(spec) !== "cloud") return;
        if (afterFailure) guard.doubtUnlessFresh();
        await guard.verify();
      },
      correctedElsewhere: (version) =>
        this.catalog.about(spec.identity, spec.query).some(({ record }) => record.correctedAt === version),
      refused: (refusal) => this.refused(spec, refusal),
    });
    this.feeds.set(view, feed);
    const unsubscribe = view.dropped.add(() => feed.stop());
    feed.stateChanged.add(() => {
      if (feed.state.is !== "ended") return;
      unsubscribe();
      this.feeds.delete(view);
    });
    if (view.isDropped || this.life.signal.aborted) feed.stop();
    asker.allowance?.keep(feed);
    return feed;
  }

  /** Makes sure that the view can name its objects' kind, which a bookmark needs. */
  async learnItemKind(view: View, asker: Asker, signal: AbortSignal): Promise<void> {
    if (view.record.shell.itemKind) return;
    const itemKind = await this.needs.source.itemKind(view.record.spec, asker, signal).catch(() => undefined);
    if (itemKind) await view.amend({ shell: { ...view.record.shell, itemKind } });
  }

  async run(signal: AbortSignal): Promise<void> {
    const { storage, maxBytes } = this.needs;
    const kubelet = nodeAsker("kubelet");
    await Promise.all([
      keepWithinLimits(this.catalog, this.keeps ? maxBytes : undefined, this.feeds, signal),
      refetchLost(storage, signal, (spec) => {
        if (!this.origin(spec)) return undefined;
        return spec.single ? this.fetchObject(spec, kubelet, signal) : this.refresh(spec, kubelet, false);
      }),
    ]);
    this.life.abort();
    const feeds = [...this.feeds.values()];
    for (const feed of feeds) feed.stop();
    await Promise.all(feeds.map((feed) => feed.done));
  }
}
