import { Backoff, messageOf, withinTime } from "../base/index.js";
import type { Dependency } from "./dependencies.js";

/** The first retry is quick, because the API server's node authorizer learns of a new pod a moment late. */
const RETRY_MS = { first: 1_000, max: 60_000 };
/** A node that has lost its cache must leave room on the link for kubelet. */
const MAX_CONCURRENT_FETCHES = 4;
/** Longer than the API server's own 60 s timeout, so that a large object on a slow link gets all of that time. */
const FETCH_TIMEOUT_MS = 90_000;

interface MissingDependency {
  dependency: Dependency;
  since: number;
  dueAt: number;
  backoff: Backoff;
  /** Why the last fetch failed. */
  failure?: string | undefined;
}

/** Fetches the dependencies that are missing from disk, with retries. The node's pods bound their number. */
export class Prefetcher {
  readonly fetches = { done: 0, failed: 0 };
  private missing = new Map<string, MissingDependency>();
  private readonly running = new Map<string, Promise<void>>();

  constructor(
    private readonly fetch: (dependency: Dependency, signal: AbortSignal) => Promise<void>,
    private readonly onFetched: () => void,
  ) {}

  /** Replaces the set of missing dependencies. A new one is left to kubelet for `headStartMs`. */
  update(dependencies: Dependency[], headStartMs: number): void {
    const since = performance.now();
    const entryOf = (dependency: Dependency): MissingDependency =>
      this.missing.get(dependency.key) ?? {
        dependency,
        since,
        dueAt: since + headStartMs,
        backoff: new Backoff(RETRY_MS.first, RETRY_MS.max),
      };
    this.missing = new Map(dependencies.map((dependency) => [dependency.key, entryOf(dependency)]));
  }

  progressOf(dependency: Dependency): { ageMs: number; failure: string | undefined } {
    const entry = this.missing.get(dependency.key);
    return { ageMs: entry ? performance.now() - entry.since : 0, failure: entry?.failure };
  }

  /** Resets the backoff when the link changes, because earlier failures no longer predict anything. */
  retrySoon(): void {
    for (const entry of this.missing.values()) {
      entry.backoff.reset();
      entry.dueAt = performance.now() + entry.backoff.nextMs();
    }
  }

  retryNow(): void {
    for (const entry of this.missing.values()) entry.dueAt = 0;
  }

  startDueFetches(signal: AbortSignal): void {
    for (const [key, entry] of this.missing) {
      if (this.running.size >= MAX_CONCURRENT_FETCHES) return;
      if (entry.dueAt <= performance.now() && !this.running.has(key))
        this.running.set(key, this.fetchOne(entry, signal));
    }
  }

  async ended(): Promise<void> {
    await Promise.all(this.running.values());
  }

  private async fetchOne(entry: MissingDependency, signal: AbortSignal): Promise<void> {
    const fetched = withinTime(FETCH_TIMEOUT_MS, signal, (limit) => this.fetch(entry.dependency, limit));
    entry.failure = await fetched.then(() => undefined, messageOf);
    this.fetches[entry.failure === undefined ? "done" : "failed"]++;
    entry.dueAt = performance.now() + entry.backoff.nextMs();
    this.running.delete(entry.dependency.key);
    this.onFetched();
  }
}
