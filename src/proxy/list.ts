import { isVersioned, readListing } from "../cache/answers.js";
import type { ListRead } from "../kube/read.js";
import { type Answer, FROM_CLOUD } from "./answer.js";
import { chooseSource } from "./choose-source.js";
import type { Documents } from "./documents.js";
import { type Attempt, CloudFault, withFallback } from "./fallback.js";
import { asResponse, forwardWhole, passOn, unlessWireError } from "./forward.js";
import { isOwnToken, Pages } from "./pages.js";
import { heldIn, type Reading, reachOf, unknown } from "./reading.js";
import { fromDisk, fromMirror, fromRefresh } from "./snapshots.js";

export class Lists {
  private readonly pages = new Pages();

  constructor(private readonly documents: Documents) {}

  async answer(reading: Reading<ListRead>): Promise<Answer> {
    const { cache, spec, read } = reading;
    if (isOwnToken(read.continueToken)) return this.pages.next(reading);
    const choice = chooseSource(read, reachOf(reading), heldIn(cache, cache.catalog.find(spec)));
    if (choice === "recall") return (await this.recall(reading)) ?? Promise.reject(unknown());
    const live = choice === "mirror" && (await fromMirror(reading).catch(unlessWireError));
    if (live) return this.pages.first(reading, live);
    const fromCloud = (attempt: Attempt): Promise<Answer> =>
      choice === "forward" ? this.forward(reading, attempt) : this.refresh(reading, attempt);
    return withFallback(reading, fromCloud, () => this.recall(reading));
  }

  private async recall(reading: Reading<ListRead>): Promise<Answer | undefined> {
    // The rest of a list that the cloud began is at a version that only the cloud has.
    if (reading.read.continueToken || !reading.cache.keeps) return undefined;
    const served = await fromDisk(reading);
    return served ? this.pages.first(reading, served) : this.documents.recall(reading);
  }

  private async refresh(reading: Reading<ListRead>, attempt: Attempt): Promise<Answer> {
    const { freshness, continueToken } = reading.read;
    const served = continueToken ? undefined : await fromRefresh(reading, attempt).catch(unlessWireError);
    const fits =
      served &&
      (!("version" in freshness) ||
        (freshness.need === "exact" ? served.version === freshness.version : served.version >= freshness.version));
    return fits ? this.pages.first(reading, served) : this.forward(reading, attempt);
  }

  private async forward(reading: Reading<ListRead>, attempt: Attempt): Promise<Answer> {
    const { cloud, cache, read, owner, asker } = reading;
    const spec = { ...reading.spec, query: read.query };
    const before = read.freshness.need === "latest" && !read.continueToken ? cache.catalog.find(spec) : undefined;
    const floor = before?.record.checkpoint;
    const [wire] = await Promise.all([forwardWhole(cloud, reading, attempt), cache.keeps && cache.verified()]);
    if (wire.status >= 500) throw new CloudFault(passOn(wire));
    if (wire.status !== 200) {
      await cache.refused({ ...spec, identity: asker.identity }, wire);
      await this.documents.forget(reading, wire);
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
    const listing = cache.keeps ? this.pages.collect(reading, page, continueToken) : undefined;
    if (listing && continueToken) await cache.singles.notePages(owner, spec, listing);
    else if (listing) await cache.store(spec, owner, listing, before?.isDropped ? 0 : floor);
    const position = { version: page.checkpoint, continueToken };
    return { is: "list", form: page.form, shell: page.shell, position, items: page.items, wire, ...FROM_CLOUD };
  }
}
