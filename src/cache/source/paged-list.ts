/**
 * Lists a view so that a bad link cannot make it start again for ever. A list that is large, or was cut short, is
 * read in pages. A page that is cut short is asked for again, smaller, and the pages before it are kept.
 */
import { LRUCache } from "lru-cache";
import { sleep } from "../../base/index.js";
import { LinkError } from "../../cloud/index.js";
import { type RawObject, WireError } from "../../kube/index.js";
import { type Listing, UpstreamStatusError } from "./source.js";

/** A view above twice this size is read in pages from the start, and in no more than `FIRST_PAGES` of them. */
const PAGE_BYTES = 256 * 1024;
const FIRST_PAGES = 8;
/** client-go's page size, for objects of unknown size. */
const DEFAULT_LIMIT = 500;
/** A list fails after this many interruptions in a row of a page that cannot shrink, or that delivered no byte. */
const MAX_CUTS = 3;
/** The link's health is known after this pause. */
const RETRY_MS = 100;
/** The pause after a list that made no progress. It doubles, because each attempt uses bandwidth. */
const PAUSE_MS = { first: 2_000, max: 5 * 60_000 };
/** Unfinished lists. The server's continue tokens last for five to ten minutes. */
const UNFINISHED = { max: 64, maxSize: 64 * 1024 * 1024, ttl: 10 * 60_000, ttlAutopurge: true };

export interface Page extends Listing {
  continueToken: string;
}

export interface PagedListRequest {
  key: string;
  /** The size of the cached view, if there is one. */
  size: { count: number; bytes: number } | undefined;
  signal: AbortSignal;
  /** `onRead` is called with how much of the page has arrived so far, uncompressed. */
  fetchPage(limit: number, continueToken: string, onRead: (bytes: number, items: number) => void): Promise<Page>;
  /** Called with the number of bytes that the list holds in memory. */
  onProgress(bytes: number): void;
  isLinkUp(): boolean;
}

interface Progress {
  /** The pages so far, joined. */
  read: Page | undefined;
  bytes: number;
  /** Objects in a page; 0 for the whole list. */
  limit: number;
  /** The pause after the last list that made no progress, and when it ends on the monotonic clock. */
  pause: { pauseMs: number; until: number } | undefined;
}

export class PagedLists {
  private readonly unfinished = new LRUCache<string, Progress>(UNFINISHED);

  /** Call it when the cache is reset, because the pages are from the old cluster. */
  clear(): void {
    this.unfinished.clear();
  }

  async list(request: PagedListRequest): Promise<Listing> {
    const { key, signal } = request;
    const earlier = this.unfinished.get(key);
    if (earlier?.pause && performance.now() < earlier.pause.until)
      throw new LinkError("reset", false, "the link cuts this list short each time");
    const progress: Progress = earlier ?? { read: undefined, bytes: 0, limit: firstLimit(request), pause: undefined };
    this.unfinished.delete(key);
    const isResumed = progress.read !== undefined;
    try {
      const { continueToken: _, ...listing } = await readPages(request, progress);
      return isResumed ? { ...listing, isResumed } : listing;
    } catch (error) {
      // The server has compacted the version of the first page.
      const hasExpired = error instanceof UpstreamStatusError && error.status === 410;
      if (hasExpired) extendPause(progress);
      const isResumable =
        error instanceof LinkError || signal.aborted || (error instanceof UpstreamStatusError && error.status >= 429);
      if (!isResumable) Object.assign(progress, { read: undefined, bytes: 0 });
      if (progress.limit > 0) this.unfinished.set(key, progress, { size: progress.bytes + 1 });
      throw hasExpired
        ? new LinkError("stalled", false, "the list took longer than the server keeps its pages")
        : error;
    }
  }
}

function firstLimit({ size }: PagedListRequest): number {
  if (!size || size.bytes <= 2 * PAGE_BYTES) return 0;
  return Math.ceil(size.count / Math.min(FIRST_PAGES, size.bytes / PAGE_BYTES));
}

function extendPause(progress: Progress): void {
  const pauseMs = Math.min(PAUSE_MS.max, (progress.pause?.pauseMs ?? 0) * 2 || PAUSE_MS.first);
  progress.pause = { pauseMs, until: performance.now() + pauseMs };
}

async function readPages(request: PagedListRequest, progress: Progress): Promise<Page> {
  const { signal } = request;
  let [cuts, cutsOfPage] = [0, 0];
  for (;;) {
    const arrived = { bytes: 0, items: 0 };
    try {
      const page = await request.fetchPage(progress.limit, progress.read?.continueToken ?? "", (bytes, items) => {
        Object.assign(arrived, { bytes, items });
        request.onProgress(progress.bytes + bytes);
      });
      progress.read = joined(progress.read, page);
      progress.bytes += arrived.bytes;
      if (!page.continueToken) return progress.read;
      [cuts, cutsOfPage] = [0, 0];
    } catch (error) {
      if (!(error instanceof LinkError) && !signal.aborted) throw error;
      const before = progress.limit;
      // One cut of a page is no sign that it is too large: a link may cut every connection after some bytes.
      if (signal.aborted || (arrived.bytes > 0 && (before === 0 || ++cutsOfPage > 1)))
        progress.limit = smallerLimit(before, arrived.items, request);
      if (progress.limit === before) cuts++;
      if (cuts >= MAX_CUTS && arrived.bytes > 0) extendPause(progress);
      if (cuts < MAX_CUTS) await sleep(RETRY_MS, signal);
      if (cuts >= MAX_CUTS || signal.aborted || !request.isLinkUp()) throw error;
    }
  }
}

/** A page of about a sixth of what got through, so that each later interruption wastes little. */
function smallerLimit(limit: number, arrivedItems: number, { size }: PagedListRequest): number {
  if (arrivedItems > 0) return Math.ceil(arrivedItems / 6);
  return Math.ceil((limit || Math.min(size?.count || DEFAULT_LIMIT, DEFAULT_LIMIT)) / 8);
}

function joined(earlier: Page | undefined, page: Page): Page {
  if (!earlier) return page;
  if (earlier.checkpoint !== page.checkpoint) throw new WireError("the pages of a list are at different versions");
  if (earlier.continueToken === page.continueToken) throw new WireError("the pages of a list do not advance");
  const items: RawObject[] = earlier.items.concat(page.items);
  return {
    ...page,
    listEnvelope: { ...page.listEnvelope, itemKind: page.listEnvelope.itemKind ?? earlier.listEnvelope.itemKind },
    items,
  };
}
