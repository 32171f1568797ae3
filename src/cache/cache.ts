import { messageOf, type Log, waitAtMost, allOrNone, withinTime, SharedFetches } from "../base/index.js";
import { LinkError } from "../cloud/index.js";
import { WireError, nameIn, type Query, queryPath } from "../kube/index.js";
import { type Asker, NODE_IDENTITY, nodeAsker } from "./principal.js";
import type { CacheTotals, Catalog } from "./views/catalog.js";
import type { CloudSource, ReadVerb } from "./source/cloud-source.js";
import type { ClusterGuard } from "./consistency/cluster-guard.js";
import { keepWithinLimits } from "./views/eviction.js";
import { Feed } from "./watch/reflector.js";
import { Mirror } from "./watch/mirror.js";
import { refetchLost } from "./persistence/refetch.js";
import { voidedBy } from "./consistency/revoked-views.js";
import { isSameRefusal, type Revocations } from "./consistency/revocations.js";
import { Singles } from "./views/single-objects.js";
import { type Listing, Refusal, type Source } from "./source/source.js";
import type { Storage } from "./persistence/cache-storage.js";
import type { View } from "./views/view.js";
import { type ViewSpec, viewKey } from "./views/view-record.js";
import type { ViewsBehind } from "./watch/views-behind.js";
import type { Witness } from "./consistency/loaded-view.js";

export interface CacheNeeds {
  storage: Storage;
  source: Source;
  guard: ClusterGuard;
  cloud: Pick<CloudSource, "object" | "glance" | "statusOf">;
  revocations: Revocations;
  behind: ViewsBehind;
  maxBytes: number;
  log: Log;
}

/** A shared list that has moved no byte for this long is given up, so that the next reader starts a new one. */
const LIST_SILENCE_MS = 20_000;
/** How long the check of the cluster may hold up an answer that has arrived, and a watch that is to resume. */
const CHECK_WAIT_MS = { answer: 1_000, watch: 10_000 };

/** A read that the cloud has refused. */
export interface RefusedRead {
  spec: ViewSpec;
  verb: ReadVerb;
  asker: Asker;
  status: number;
}

/** Fills views from the source, keeps the watched ones current, and forgets what it must. */
export class Cache {
  readonly catalog: Catalog;
  readonly singles: Singles;
  readonly revocations: Revocations;
  /** Whether a pod on this node refers to the object that `query` names. Autonomy knows, and sets this. */
  isUsedByPods: (query: Query) => Promise<boolean> = async () => false;
  private readonly feeds = new Map<View, Feed>();
  private readonly lists = new SharedFetches<Witness>();
  private readonly life = new AbortController();

  constructor(private readonly needs: CacheNeeds) {
    const { catalog, failedKeys } = needs.storage;
    this.catalog = catalog;
    this.revocations = needs.revocations;
    this.singles = new Singles(catalog);
    catalog.lost.add(({ spec, pinned }) => {
      if (pinned) failedKeys.add({ key: viewKey(spec), what: queryPath(spec.query), refetch: spec });
    });
  }

  /** False in `--working-mode cloud`, where a view lives only while it is watched. */
  get keeps(): boolean {
    return this.needs.storage.folders !== undefined;
  }

  /** What it keeps on disk. */
  totals(): CacheTotals {
    return this.keeps ? this.catalog.totals() : { views: 0, objects: 0, bytes: 0 };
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

  get wasReset(): ClusterGuard["wasReset"] {
    return this.needs.guard.wasReset;
  }

  /**
   * Gives `answer` once the cluster has been checked, so that it is not stored beside another cluster's objects. If
   * the check is slow or refused, the answer goes ahead. A later check that fails resets it with all the rest.
   */
  async whenVerified<Answer>(answer: Promise<Answer>): Promise<Answer> {
    const { guard } = this.needs;
    guard.verify().catch(() => {});
    const arrived = await answer;
    if (!guard.isVerified) await guard.tryVerify(CHECK_WAIT_MS.answer);
    return arrived;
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
      let isResumed: boolean | undefined;
      let stored: Witness;
      try {
        const origin = this.origin(spec);
        const before = this.catalog.find(spec);
        const floor = origin === "cloud" ? before?.record.checkpoint : 0;
        const listing = this.needs.source.list(spec, asker, moved, silence.signal, await before?.read());
        const { isResumed: wasResumed, ...listed } = await (origin === "cloud" ? this.whenVerified(listing) : listing);
        isResumed = wasResumed;
        stored = await this.store(spec, asker, listed, before?.isDropped || isResumed ? 0 : floor);
      } catch (error) {
        if (error instanceof Refusal) await this.refused({ spec, verb: "list", asker, status: error.status }, error);
        throw error;
      } finally {
        clearTimeout(timer);
        silence.abort();
      }
      return isResumed && latest ? fetch(progress) : stored;
    };
    return this.lists.join(viewKey(spec), latest, fetch, onProgress);
  }

  /** Reads one object from the cloud and keeps it. `spec.query` names it. */
  async fetchObject(spec: ViewSpec, asker: Asker, signal: AbortSignal): Promise<void> {
    const answer = await this.whenVerified(this.needs.cloud.object(spec, asker, signal));
    if (answer.is === "object")
      await this.singles.noteObject(asker, spec.query, answer.form, answer.shell, answer.item);
  }

  /** Takes a complete list. `floor` is a version that the cloud had reached before it was asked for the latest. */
  async store(spec: ViewSpec, asker: Asker, { items, ...state }: Listing, floor = 0): Promise<Witness> {
    if (state.checkpoint < floor) {
      await this.needs.guard.checkVersion(spec.query, asker, floor).catch((error) => {
        throw new WireError(`a list is older than the cache, and the cloud cannot be checked: ${messageOf(error)}`);
      });
    }
    const held = this.catalog.find(spec);
    if (held && held.record.form !== state.form) await this.catalog.drop(held);
    const view = await this.catalog.ensure(spec);
    await view.replace(asker, state, items);
    const objects = await view.read();
    if (!objects || !view.isKnown) throw new Error("the view was dropped while it was stored");
    await this.singles.forgetPages(spec);
    return { view, objects };
  }

  /** Drops the views that a refusal revokes, if it proves true. Their watchers are given `refusal`. */
  async refused(read: RefusedRead, refusal?: Refusal): Promise<void> {
    const { spec, status } = read;
    if (voidedBy(this.catalog, spec, status).length === 0) return;
    await this.confirmRefusal("views", read, () => this.revoke(spec, status, refusal));
  }

  /** Drops the views that a proven refusal revokes. */
  async revoke(spec: ViewSpec, status: number, refusal?: Refusal): Promise<void> {
    const views = voidedBy(this.catalog, spec, status);
    for (const view of views) this.feeds.get(view)?.stop(refusal);
    await Promise.all(views.map((view) => this.catalog.drop(view)));
  }

  /** Whether the data for `spec` is kubelet's, and a reboot needs it. */
  async isNeeded({ identity, query }: ViewSpec): Promise<boolean> {
    if (identity !== NODE_IDENTITY) return false;
    const name = nameIn(query);
    if (name !== undefined) return this.isUsedByPods(query);
    return this.catalog.about(identity, query).some(({ record }) => record.pinned && !nameIn(record.spec.query));
  }

  /** Calls `erase` if the refusal proves true. `what` names the data, as one refusal may concern several kinds. */
  confirmRefusal(what: string, { spec, verb, asker, status }: RefusedRead, erase: () => Promise<void>): Promise<void> {
    return this.revocations.confirm({
      key: `${what} ${viewKey(spec)} ${verb} ${status}`,
      isCallers: spec.identity !== NODE_IDENTITY,
      isRefusedAgain: async (signal) =>
        isSameRefusal(status, await this.needs.cloud.statusOf(spec.query, verb, asker, signal)),
      isNeeded: () => this.isNeeded(spec),
      erase,
    });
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
      relist: (by) => this.refresh(spec, by, false),
      verify: async (afterFailure) => {
        if (source.origin(spec) !== "cloud") return;
        if (afterFailure) guard.doubtUnlessFresh();
        let failure: unknown;
        const checking = guard.verify().catch((error) => {
          failure = error;
        });
        await waitAtMost(CHECK_WAIT_MS.watch, checking);
        // The watch would meet the same link.
        if (failure instanceof LinkError) throw failure;
      },
      currentVersion: async (by, signal) => {
        if (source.origin(spec) !== "cloud") return 0;
        const glancing = withinTime(LIST_SILENCE_MS, signal, (limit) => this.needs.cloud.glance(spec.query, by, limit));
        return (await glancing.catch(() => undefined))?.version ?? 0;
      },
      onBehind: (cause) => this.needs.behind.set(view, cause),
      correctedElsewhere: (version) =>
        this.catalog.about(spec.identity, spec.query).some(({ record }) => record.correctedAt === version),
      refused: (refusal, verb, by) => this.refused({ spec, verb, asker: by, status: refusal.status }, refusal),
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
    const fetch = (spec: ViewSpec, signal: AbortSignal): Promise<unknown> | undefined => {
      if (!this.origin(spec)) return undefined;
      return spec.single ? this.fetchObject(spec, kubelet, signal) : this.refresh(spec, kubelet, false);
    };
    const confirm = (spec: ViewSpec, { status }: Refusal, giveUp: () => void): Promise<void> =>
      this.confirmRefusal("refetch", { spec, verb: spec.single ? "get" : "list", asker: kubelet, status }, async () =>
        giveUp(),
      );
    await allOrNone(signal, [
      (each) => keepWithinLimits(this.catalog, this.keeps ? maxBytes : undefined, this.feeds, each),
      (each) => refetchLost(storage, each, (spec) => fetch(spec, each), confirm),
      (each) => this.revocations.run(each),
    ]);
    this.life.abort();
    const feeds = [...this.feeds.values()];
    for (const feed of feeds) feed.stop();
    await Promise.all(feeds.map((feed) => feed.done));
  }
}
