import { LRUCache } from "lru-cache";
import {
  type Attempt,
  FROM_CLOUD,
  heldIn,
  isVersioned,
  readListing,
  UpstreamStatusError,
  viewKey,
} from "../../cache/index.js";
import { LinkError } from "../../cloud/index.js";
import { type ListRead, queryPath, unlessWireError } from "../../kube/index.js";
import { asResponse, consistentPath, forwardWhole, passOn } from "../forward.js";
import type { ProxyResponse } from "../response.js";
import { CloudFault, staleIfError } from "../stale-if-error.js";
import { chooseSource } from "./choose-source.js";
import { isOwnToken, Pages } from "./pages.js";
import { type ReadContext, reachOf, unknown } from "./read-context.js";
import type { ResponseCache } from "./response-cache.js";

/** A list that has received bytes for this long is worth finishing, even if its client no longer waits. */
const SLOW_MS = 3_000;
/** The views whose last forwarded list did not arrive. */
const UNFINISHED = { max: 256, ttl: 10 * 60_000 };

export class Lists {
  private readonly pages = new Pages();
  private readonly unfinished = new LRUCache<string, true>(UNFINISHED);

  constructor(private readonly responseCache: ResponseCache) {}

  async answer(context: ReadContext<ListRead>): Promise<ProxyResponse> {
    const { cache, spec, read } = context;
    if (isOwnToken(read.continueToken)) return this.pages.next(context);
    const choice = chooseSource(read, reachOf(context), heldIn(cache, cache.catalog.find(spec)));
    if (choice === "recall") return (await this.readCached(context)) ?? Promise.reject(unknown());
    const live = choice === "mirror" && (await context.cache.listLive(context).catch(unlessWireError));
    if (live) return this.pages.first(context, live);
    const fromCloud = async (attempt: Attempt): Promise<ProxyResponse> =>
      (choice !== "forward" && (await this.refresh(context, attempt))) || this.forwardOrPage(context, attempt);
    return staleIfError(context, fromCloud, () => this.readCached(context));
  }

  private async readCached(context: ReadContext<ListRead>): Promise<ProxyResponse | undefined> {
    // The rest of a list that the cloud began is at a version that only the cloud has.
    if (context.read.continueToken || !context.cache.keeps) return undefined;
    const served = await context.cache.listCached(context);
    return served ? this.pages.first(context, served) : this.responseCache.readCached(context);
  }

  /** Nothing if the hub's own list cannot answer, so that the client's request must be sent. */
  private async refresh(context: ReadContext<ListRead>, attempt: Attempt): Promise<ProxyResponse | undefined> {
    const { spec, read, principal } = context;
    const { freshness, continueToken } = read;
    // The list of a shared view is another request than the client's, and the cloud may refuse one and not the other.
    const isShared = spec.identity !== principal.identity || queryPath(spec.query) !== queryPath(read.query);
    const unlessOurs = (error: unknown): undefined =>
      isShared && error instanceof UpstreamStatusError ? undefined : unlessWireError(error);
    const served = continueToken ? undefined : await context.cache.listFresh(context, attempt).catch(unlessOurs);
    const fits =
      served &&
      (!("version" in freshness) ||
        (freshness.need === "exact" ? served.version === freshness.version : served.version >= freshness.version));
    return fits ? this.pages.first(context, served) : undefined;
  }

  /** A list that the link cuts short, or that outlasts its client, is fetched by the hub, in pages that are kept. */
  private async forwardOrPage(context: ReadContext<ListRead>, attempt: Attempt): Promise<ProxyResponse> {
    const { cache, read } = context;
    if (!cache.keeps || read.continueToken || read.freshness.need === "exact") return this.forward(context, attempt);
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

  /** With `path`, it asks for that in place of the client's. */
  private async forward(context: ReadContext<ListRead>, attempt: Attempt, path?: string): Promise<ProxyResponse> {
    const { cloud, cache, read, owner, principal } = context;
    const spec = { ...context.spec, query: read.query };
    const before = read.freshness.need === "exact" || read.continueToken ? undefined : cache.catalog.find(spec);
    const [floor, lastChange] = [before?.record.checkpoint, before?.record.unchangedSinceVersion ?? 0];
    const forwarding = forwardWhole(cloud, context, path ? { ...attempt, path } : attempt);
    const buffered = await (cache.keeps ? cache.whenVerified(forwarding) : forwarding);
    if (buffered.status >= 500) throw new CloudFault(passOn(buffered));
    if (buffered.status !== 200) {
      await cache.refused({
        spec: { ...spec, identity: principal.identity },
        verb: "list",
        principal,
        status: buffered.status,
      });
      await this.responseCache.refused(context, buffered);
      return passOn(buffered);
    }
    const held = await cache.catalog.find(spec)?.read();
    const listed = await readListing(asResponse(buffered), read.representations[0], attempt.onProgress, held).catch(
      unlessWireError,
    );
    if (!listed) return passOn(buffered);
    const { continueToken, ...page } = listed;
    if (!isVersioned(page)) {
      if (cache.keeps) await this.responseCache.keep(context, buffered);
      return passOn(buffered);
    }
    const isConsistent = read.freshness.need === "latest" || path !== undefined;
    // A server whose own cache lags must not take the client back in time.
    if (!isConsistent && !before?.isDropped && page.checkpoint < lastChange)
      return this.forward(context, attempt, consistentPath(context));
    const listing = cache.keeps ? this.pages.collect(context, page, continueToken) : undefined;
    if (listing && continueToken) await cache.singles.notePages(owner, spec, listing);
    else if (listing)
      await cache
        .recordList(spec, owner, listing, isConsistent && !before?.isDropped ? floor : 0)
        .catch(unlessWireError);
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
