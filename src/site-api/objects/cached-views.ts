/** Reads the node's own views. No pod's cache is served. While the link is up, what is read is first made current. */
import { LRUCache } from "lru-cache";
import { duration, sleep, waitAtMost } from "../../base/index.js";
import {
  type Cache,
  type Cover,
  coversOf,
  loadViews,
  NODE_IDENTITY,
  nodePrincipal,
  snapshotOf,
  type View,
} from "../../cache/index.js";
import { keyMatches, keyOf, type Query, queryForName, type RawObject, type Representation } from "../../kube/index.js";
import { everyOf, KUBELET_REPRESENTATIONS, kubeletRead, kubeletSpec, nodeQuery, podsQuery } from "../../node/index.js";
import { refuse } from "../../offline-writes/index.js";
import type { Hub } from "../../proxy/index.js";
import type { Kind } from "./kinds.js";

export const READER = nodePrincipal("edgehub");
/** A slow link must not make kubectl slower than no link. The answer then says how old it is. */
const REFRESH_WAIT_MS = 2_000;
const LIVE_CHECK_MS = 20;
/** A peer's watch lists every second, which must not become traffic on the link. */
const REFRESHED = { max: 1_000, ttl: 30_000 };

export interface Cached {
  item: RawObject;
  representation: Representation;
}

export interface CachedReading {
  items: Cached[];
  warnings: string[];
}

export class CachedViews {
  private readonly refreshed = new LRUCache<string, true>(REFRESHED);

  constructor(private readonly hub: Hub) {}

  /** Keeps the kind's objects current until `signal` aborts. Resolves once they are, or the wait is over. */
  async follow(kind: Kind, query: Query, signal: AbortSignal): Promise<void> {
    if (kind.kind === "Event" || kind.kind === "Lease") return;
    if (kind.kind === "ConfigMap") return this.refreshEach(kind, query, signal);
    const [cache, whole] = [this.cacheFor(kind), this.wholeQuery(kind)];
    const spec = (await this.bestCover(kind))?.view.record.spec ?? kubeletSpec(whole);
    const isLive = (view = cache.catalog.find(spec)): boolean => view !== undefined && this.isLive(cache, view);
    const informer = cache.subscribe(READER, spec.query, spec.asked);
    const keepCurrent = async (): Promise<void> => {
      // A live mirror answers kubelet's next list, so one that has lain dormant is listed again first.
      const view = cache.catalog.find(spec);
      if (kind.isPerNode && view && !cache.reflectorOf(view) && cache.origin(spec))
        await cache.refresh(spec, READER, false).catch(() => {});
      await informer.run(signal);
    };
    keepCurrent().catch(() => {});
    const deadline = performance.now() + REFRESH_WAIT_MS;
    while (cache.origin(spec) && !isLive() && !informer.refusal && performance.now() < deadline)
      await sleep(LIVE_CHECK_MS);
  }

  /** The result may have objects that the query's selectors reject. */
  async read(kind: Kind, query: Query): Promise<CachedReading> {
    if (kind.kind === "ConfigMap") {
      const found = await this.eachByName(kind, query);
      const items = found.map(({ item, view }) => ({ item, representation: view.record.representation }));
      return {
        items,
        warnings: this.staleness(
          kind,
          found.map(({ view }) => view),
        ),
      };
    }
    const cover = await this.bestCover(kind);
    if (!cover)
      return refuse(503, `the hub of ${this.hub.nodeName} has no list of ${kind.resource}, and cannot get one now`);
    const { representation } = cover.view.record;
    const items = snapshotOf(cover).items.flatMap((item) => (keyMatches(query, item) ? { item, representation } : []));
    return { items, warnings: this.staleness(kind, [cover.view]) };
  }

  private cacheFor(kind: Kind): Cache {
    const { exclusions, cache, ephemeralCache } = this.hub;
    return exclusions.excludesForKubelet(kind) ? ephemeralCache : cache;
  }

  private wholeQuery(kind: Kind): Query {
    const { nodeName } = this.hub;
    return kind.kind === "Pod" ? podsQuery(nodeName) : kind.kind === "Node" ? nodeQuery(nodeName) : everyOf(kind);
  }

  private isLive(cache: Cache, view: View): boolean {
    return cache.reflectorOf(view)?.state.kind === "live";
  }

  private async bestCover(kind: Kind): Promise<Cover | undefined> {
    const cache = this.cacheFor(kind);
    const covers = await coversOf(cache.catalog, NODE_IDENTITY, this.wholeQuery(kind), KUBELET_REPRESENTATIONS);
    const rank = ({ view }: { view: View }): number => Number(this.isLive(cache, view));
    return covers.sort((a, b) => rank(b) - rank(a) || b.view.record.checkpoint - a.view.record.checkpoint)[0];
  }

  /** Kubelet has a view for each ConfigMap, and no list of them. */
  private async eachByName(kind: Kind, query: Query): Promise<{ item: RawObject; view: View }[]> {
    const cache = this.cacheFor(kind);
    const views = await loadViews(cache.catalog.about(NODE_IDENTITY, kind));
    const held = views.flatMap(({ objects }) => objects.sorted().filter((item) => keyMatches(query, item)));
    const found = [];
    for (const { namespace, name } of new Map(held.map((item) => [keyOf(item), item])).values()) {
      const cached = await cache.get(READER, kubeletRead(kind, namespace, name));
      if (cached?.kind === "present") found.push(cached);
    }
    return found;
  }

  /** Gets the objects again that nothing watches. */
  private async refreshEach(kind: Kind, query: Query, signal: AbortSignal): Promise<void> {
    const cache = this.cacheFor(kind);
    const isWatched = ({ name, namespace }: RawObject): boolean =>
      cache.catalog
        .about(NODE_IDENTITY, kind, name)
        .some((view) => keyMatches(view.record.spec.query, { name, namespace }) && this.isLive(cache, view));
    const unwatched = (await this.eachByName(kind, query)).filter(
      ({ item, view }) => cache.origin(view.record.spec) && !isWatched(item),
    );
    const refresh = async (): Promise<void> => {
      for (const { item, view } of unwatched) {
        const spec = kubeletSpec(queryForName(kind, item.namespace, item.name), true, view.record.representation);
        if (signal.aborted || this.refreshed.has(keyOf(item))) continue;
        this.refreshed.set(keyOf(item), true);
        await cache.fetchObject(spec, READER, signal).catch(() => {});
      }
    };
    await waitAtMost(REFRESH_WAIT_MS, refresh());
  }

  private staleness(kind: Kind, views: View[]): string[] {
    const cache = this.cacheFor(kind);
    const dormant = views.filter((view) => !this.isLive(cache, view));
    const ageMs = Date.now() - dormant.reduce((oldest, { record }) => Math.min(oldest, record.confirmedAt), Date.now());
    const isRecent = ageMs < 2 * REFRESH_WAIT_MS && this.hub.cloud.link.state !== "offline";
    if (dormant.length === 0 || isRecent) return [];
    const what = kind.kind === "Pod" ? "pods' specs" : kind.resource;
    return [`${this.hub.nodeName} last got its ${what} from the cloud ${duration(ageMs)} ago`];
  }
}
