/** Answers a list from the cloud, from a live mirror or from disk, and caches what the cloud returns. */
import { LRUCache } from "lru-cache";
import {
  type Attempt,
  FROM_CLOUD,
  isVersioned,
  livenessOf,
  readListing,
  UpstreamStatusError,
  viewKey,
} from "../../cache/index.js";
import { LinkError } from "../../cloud/index.js";
import { ignoreWireError, isTable, type ListRead, queryPath } from "../../kube/index.js";
import { asCloudResponse, asProxyResponse, consistentPath } from "../forward.js";
import type { ProxyResponse } from "../response.js";
import { staleIfError } from "../stale-if-error.js";
import { chooseSource } from "./choose-source.js";
import { isOwnToken, Pages } from "./pages.js";
import { cacheMiss, forwardRead, type ReadContext, reachOf } from "./read-context.js";
import type { ResponseCache } from "./response-cache.js";

/** A list that has received bytes for this long is worth finishing, even if its client no longer waits. */
const SLOW_MS = 3_000;
/** Bounds the set of views whose last forwarded list was cut short. */
const UNFINISHED = { max: 256, ttl: 10 * 60_000 };

export class Lists {
  private readonly pages = new Pages();
  private readonly unfinished = new LRUCache<string, true>(UNFINISHED);

  constructor(private readonly responseCache: ResponseCache) {}

  async answer(context: ReadContext<ListRead>): Promise<ProxyResponse> {
    const { cache, spec, read } = context;
    if (isOwnToken(read.continueToken)) return this.pages.next(context);
    const choice = chooseSource(read, reachOf(context), livenessOf(cache, cache.catalog.find(spec)));
    if (choice === "cached") return (await this.readCached(context)) ?? Promise.reject(cacheMiss());
    const live = choice === "mirror" && (await cache.listLive(context).catch(ignoreWireError));
    if (live) return this.pages.first(context, live);
    const fromCloud = async (attempt: Attempt): Promise<ProxyResponse> =>
      (choice !== "forward" && (await this.refresh(context, attempt))) || this.forwardOrPage(context, attempt);
    return staleIfError(context, fromCloud, () => this.readCached(context));
  }

  private async readCached(context: ReadContext<ListRead>): Promise<ProxyResponse | undefined> {
    // The rest of a list that the cloud began is at a version that only the cloud has.
    if (context.read.continueToken || !context.cache.isPersistent) return undefined;
    const served = await context.cache.listCached(context);
    return served ? this.pages.first(context, served) : this.responseCache.readCached(context);
  }

  /**
   * Answers from the hub's own list of the view. Nothing if that fails to fit, and the client's request must be
   * forwarded.
   */
  private async refresh(context: ReadContext<ListRead>, attempt: Attempt): Promise<ProxyResponse | undefined> {
    const { spec, read, principal } = context;
    const { freshness, continueToken } = read;
    // The list of a shared view differs from the client's request, so the cloud may refuse one and not the other.
    const isShared = spec.identity !== principal.identity || queryPath(spec.query) !== queryPath(read.query);
    const unlessOwnListError = (error: unknown): undefined =>
      isShared && error instanceof UpstreamStatusError ? undefined : ignoreWireError(error);
    const served = continueToken
      ? undefined
      : await context.cache.listFresh(context, attempt).catch(unlessOwnListError);
    const fits =
      served &&
      (!("version" in freshness) ||
        (freshness.need === "exact" ? served.version === freshness.version : served.version >= freshness.version));
    return fits ? this.pages.first(context, served) : undefined;
  }

  /**
   * Forwards the list. If the link cuts it short or it outlasts its client, the hub lists by itself, in pages that
   * survive a broken connection.
   */
  private async forwardOrPage(context: ReadContext<ListRead>, attempt: Attempt): Promise<ProxyResponse> {
    const { cache, read } = context;
    if (!cache.isPersistent || read.continueToken || read.freshness.need === "exact")
      return this.forward(context, attempt);
    const own = { ...context, spec: { ...context.spec, query: read.query } };
    const key = viewKey(own.spec);
    const paged = this.unfinished.has(key) && (await this.refresh(own, attempt));
    if (paged) return paged;
    const [startedAt, arrived] = [performance.now(), { chunks: 0, at: 0 }];
    const onProgress = (): void => {
      arrived.chunks++;
      arrived.at = performance.now();
      attempt.onProgress();
    };
    try {
      return await this.forward(context, { signal: attempt.signal, onProgress });
    } catch (error) {
      // The first call is for the headers.
      const wasCut = error instanceof LinkError && arrived.chunks > 1;
      if (!wasCut && !(attempt.signal.aborted && arrived.at - startedAt > SLOW_MS)) throw error;
      this.unfinished.set(key, true);
      return (await this.refresh(own, attempt)) ?? Promise.reject(error);
    }
  }

  /** `path` replaces the client's path and query. */
  private async forward(context: ReadContext<ListRead>, attempt: Attempt, path?: string): Promise<ProxyResponse> {
    const { cache, read, owner, principal } = context;
    const spec = { ...context.spec, query: read.query };
    const before = read.freshness.need === "exact" || read.continueToken ? undefined : cache.catalog.find(spec);
    const [floor, lastChange] = [before?.record.checkpoint, before?.record.unchangedSinceVersion ?? 0];
    const hasBase = context.cloud.gateway && read.freshness.need !== "exact" && !isTable(spec.asked);
    const base = hasBase ? { key: viewKey(spec), objects: await cache.catalog.find(spec)?.read() } : undefined;
    const buffered = await forwardRead(context, attempt, path, base);
    if (buffered.status !== 200) {
      await cache.refused({
        spec: { ...spec, identity: principal.identity },
        verb: "list",
        principal,
        status: buffered.status,
      });
      await this.responseCache.refused(context, buffered);
      return asProxyResponse(buffered);
    }
    const held = await cache.catalog.find(spec)?.read();
    const listed = await readListing(
      asCloudResponse(buffered),
      read.representations[0],
      attempt.onProgress,
      held,
    ).catch(ignoreWireError);
    if (!listed) return asProxyResponse(buffered);
    const { continueToken, ...page } = listed;
    if (!isVersioned(page)) {
      if (cache.isPersistent) await this.responseCache.keep(context, buffered);
      return asProxyResponse(buffered);
    }
    const isConsistent = read.freshness.need === "latest" || path !== undefined;
    // A server whose watch cache lags must not give the client older state than the hub has.
    if (!isConsistent && !before?.isDropped && page.checkpoint < lastChange)
      return this.forward(context, attempt, consistentPath(context));
    const listing = cache.isPersistent ? this.pages.collect(context, page, continueToken) : undefined;
    if (listing && continueToken) await cache.singles.notePages(owner, spec, listing);
    else if (listing)
      await cache
        .recordList(spec, owner, listing, isConsistent && !before?.isDropped ? floor : 0)
        .catch(ignoreWireError);
    const position = { version: page.checkpoint, continueToken };
    return {
      kind: "list",
      representation: page.representation,
      listEnvelope: page.listEnvelope,
      position,
      items: page.items,
      buffered,
      ...FROM_CLOUD,
    };
  }
}
