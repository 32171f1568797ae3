import { Backoff, messageOf, withinTime } from "../base/index.js";
import type { Dependency } from "./dependencies.js";

/** The first retry is quick, as the server's graph of a node's rights lags a new pod by a moment. */
const RETRY_MS = { first: 1_000, max: 60_000 };
/** A node that has lost its cache must leave room on the link for kubelet. */
const MAX_FETCHES = 4;
/** Above the API server's own minute, so that a large object on a slow link gets all the time that it can have. */
const FETCH_LIMIT_MS = 90_000;

interface Gap {
  need: Dependency;
  since: number;
  dueAt: number;
  backoff: Backoff;
  /** Why the last fetch failed. */
  failure?: string | undefined;
}

/** The needs that the disk lacks, each since when, and their fetches. It is as large as the node's pods make it. */
export class Prefetcher {
  readonly fetches = { done: 0, failed: 0 };
  private gaps = new Map<string, Gap>();
  private readonly running = new Map<string, Promise<void>>();

  constructor(
    private readonly fetch: (need: Dependency, signal: AbortSignal) => Promise<void>,
    private readonly onFetched: () => void,
  ) {}

  /** Takes the needs that are lacking now. New ones are left to kubelet for `headStartMs`. */
  update(lacking: Dependency[], headStartMs: number): void {
    const since = performance.now();
    const gapOf = (need: Dependency): Gap =>
      this.gaps.get(need.key) ?? {
        need,
        since,
        dueAt: since + headStartMs,
        backoff: new Backoff(RETRY_MS.first, RETRY_MS.max),
      };
    this.gaps = new Map(lacking.map((need) => [need.key, gapOf(need)]));
  }

  about(need: Dependency): { ageMs: number; failure: string | undefined } {
    const gap = this.gaps.get(need.key);
    return { ageMs: gap ? performance.now() - gap.since : 0, failure: gap?.failure };
  }

  /** For when the link is back: what failed before says nothing about now. */
  retrySoon(): void {
    for (const gap of this.gaps.values()) {
      gap.backoff.reset();
      gap.dueAt = performance.now() + gap.backoff.nextMs();
    }
  }

  retryNow(): void {
    for (const gap of this.gaps.values()) gap.dueAt = 0;
  }

  startDueFetches(signal: AbortSignal): void {
    for (const [key, gap] of this.gaps) {
      if (this.running.size >= MAX_FETCHES) return;
      if (gap.dueAt <= performance.now() && !this.running.has(key)) this.running.set(key, this.fill(gap, signal));
    }
  }

  async ended(): Promise<void> {
    await Promise.all(this.running.values());
  }

  private async fill(gap: Gap, signal: AbortSignal): Promise<void> {
    const fetched = withinTime(FETCH_LIMIT_MS, signal, (limit) => this.fetch(gap.need, limit));
    gap.failure = await fetched.then(() => undefined, messageOf);
    this.fetches[gap.failure === undefined ? "done" : "failed"]++;
    gap.dueAt = performance.now() + gap.backoff.nextMs();
    this.running.delete(gap.need.key);
    this.onFetched();
  }
}
