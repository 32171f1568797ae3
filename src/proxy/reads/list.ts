import { LRUCache } from "lru-cache";
import { isVersioned, readListing, Refusal, viewKey, fromDisk, fromMirror, fromRefresh } from "../../cache/index.js";
import { LinkError } from "../../cloud/index.js";
import { queryPath, type ListRead } from "../../kube/index.js";
import { type Answer, FROM_CLOUD } from "../response.js";
import { chooseSource } from "./choose-source.js";
import type { Documents } from "./response-cache.js";
import type { Attempt } from "../context.js";
import { CloudFault, withFallback } from "../stale-if-error.js";
import { asResponse, consistentPath, forwardWhole, passOn, unlessWireError } from "../forward.js";
import { isOwnToken, Pages } from "./pages.js";
import { heldIn, type Reading, reachOf, unknown } from "./read-context.js";

/** A list that has received bytes for this long is worth finishing, even if its client no longer waits. */
const SLOW_MS = 3_000;
/** The views whose last forwarded list did not arrive. */
const UNFINISHED = { max: 256, ttl: 10 * 60_000 };

export class Lists {
  private readonly pages = new Pages();
  private readonly unfinished = new LRUCache<string, true>(UNFINISHED);

  constructor(private readonly documents: Documents) {}

  async answer(reading: Reading<ListRead>): Promise<Answer> {
    const { cache, spec, read } = reading;
    if (isOwnToken(read.continueToken)) return this.pages.next(reading);
    const choice = chooseSource(read, reachOf(reading), heldIn(cache, cache.catalog.find(spec)));
    if (choice === "recall") return (await this.recall(reading)) ?? Promise.reject(unknown());
    const live = choice === "mirror" && (await fromMirror(reading).catch(unlessWireError));
    if (live) return this.pages.first(reading, live);
    const fromCloud = async (attempt: Attempt): Promise<Answer> =>
      (choice !== "forward" && (await this.refresh(reading, attempt))) || this.forwardOrPage(reading, attempt);
    return withFallback(reading, fromCloud, () => this.recall(reading));
  }

  private async recall(reading: Reading<ListRead>): Promise<Answer | undefined> {
    // The rest of a list that the cloud began is at a version that only the cloud has.
    if (reading.read.continueToken || !reading.cache.keeps) return undefined;
    const served = await fromDisk(reading);
    return served ? this.pages.first(reading, served) : this.documents.recall(reading);
  }

  /** Nothing if the hub's own list cannot answer, so that the client's request must be sent. */
  private async refresh(reading: Reading<ListRead>, attempt: Attempt): Promise<Answer | undefined> {
    const { spec, read, asker } = reading;
    const { freshness, continueToken } = read;
    // The list of a shared view is another request than the client's, and the cloud may refuse one and not the other.
    const isShared = spec.identity !== asker.identity || queryPath(spec.query) !== queryPath(read.query);
    const unlessOurs = (error: unknown): undefined =>
      isShared && error instanceof Refusal ? undefined : unlessWireError(error);
    const served = continueToken ? undefined : await fromRefresh(reading, attempt).catch(unlessOurs);
    const fits =
      served &&
      (!("version" in freshness) ||
        (freshness.need === "exact" ? served.version === freshness.version : served.version >= freshness.version));
    return fits ? this.pages.first(reading, served) : undefined;
  }

  /** A list that the link cuts short, or that outlasts its client, is fetched by the hub, in pages that are kept. */
  private async forwardOrPage(reading: Reading<ListRead>, attempt: Attempt): Promise<Answer> {
    const { cache, read } = reading;
    if (!cache.keeps || read.continueToken || read.freshness.need === "exact") return this.forward(reading, attempt);
    const own = { ...reading, spec: { ...reading.spec, query: read.query } };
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
      return await this.forward(reading, { signal: attempt.signal, onProgress });
    } catch (error) {
      // The first call is for the headers.
      const wasCut = error instanceof LinkError && arrived.chunks > 1;
      if (!wasCut && !(attempt.signal.aborted && arrived.at - startedAt > SLOW_MS)) throw error;
      this.unfinished.set(key, true);
      return (await this.refresh(own, attempt)) ?? Promise.reject(error);
    }
  }

  /** With `path`, it asks for that in place of the client's. */
  private async forward(reading: Reading<ListRead>, attempt: Attempt, path?: string): Promise<Answer> {
    const { cloud, cache, read, owner, asker } = reading;
    const spec = { ...reading.spec, query: read.query };
    const before = read.freshness.need === "exact" || read.continueToken ? undefined : cache.catalog.find(spec);
    const [floor, lastChange] = [before?.record.checkpoint, before?.record.quietSince ?? 0];
    const forwarding = forwardWhole(cloud, reading, path ? { ...attempt, path } : attempt);
    const wire = await (cache.keeps ? cache.whenVerified(forwarding) : forwarding);
    if (wire.status >= 500) throw new CloudFault(passOn(wire));
    if (wire.status !== 200) {
      await cache.refused({ spec: { ...spec, identity: asker.identity }, verb: "list", asker, status: wire.status });
      await this.documents.refused(reading, wire);
      return passOn(wire);
    }
    const held = await cache.catalog.find(spec)?.read();
    const listed = await readListing(asResponse(wire), read.forms[0], attempt.onProgress, held).catch(unlessWireError);
    if (!listed) return passOn(wire);
    const { continueToken, ...page } = listed;
    if (!isVersioned(page)) {
      if (cache.keeps) await this.documents.keep(reading, wire);
      return passOn(wire);
    }
    const isConsistent = read.freshness.need === "latest" || path !== undefined;
    // A server whose own cache lags must not take the client back in time.
    if (!isConsistent && !before?.isDropped && page.checkpoint < lastChange)
      return this.forward(reading, attempt, consistentPath(reading));
    const listing = cache.keeps ? this.pages.collect(reading, page, continueToken) : undefined;
    if (listing && continueToken) await cache.singles.notePages(owner, spec, listing);
    else if (listing)
      await cache.store(spec, owner, listing, isConsistent && !before?.isDropped ? floor : 0).catch(unlessWireError);
    const position = { version: page.checkpoint, continueToken };
    return { is: "list", form: page.form, shell: page.shell, position, items: page.items, wire, ...FROM_CLOUD };
  }
}
