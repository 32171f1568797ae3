/**
 * A cache of the cloud's authentication and authorization decisions.
 *
 * - Online, a grant is trusted for `TRUST_MS`. Offline, it is trusted until the link returns.
 * - Only grants are stored on disk. A refusal erases the grant, and is remembered briefly in memory.
 * - A review that gets no verdict, such as a 429, changes nothing and is retried.
 *
 * For example, a pod's token is reviewed at 0 s. A request at 35 s is allowed at once, and starts a review in the
 * background. If the first request comes at 45 s instead, it waits for the review. If the link is down, it is allowed.
 */
import { LRUCache } from "lru-cache";
import { waitAtMost } from "../base/index.js";
import type { RecordTable } from "../storage/index.js";

/** The API server itself caches a token for 10 s. With this added, revoked access still ends within a minute. */
export const TRUST_MS = 40_000;

/** How often a grant is reviewed while the link is up. */
export interface Pace {
  /** A grant that is used this late is renewed in the background, so that a busy caller never waits. */
  renewAfterMs: number;
  /** A grant that is used this late waits for its review. */
  trustMs: number;
  /** If set, a caller waits only as it comes back from a pause this long. One that was busy through an outage never does. */
  pauseMs?: number;
}

const USUAL_PACE: Pace = { renewAfterMs: 30_000, trustMs: TRUST_MS };
/** For requests that the site answers by itself. Reviews are all that those cost the link. */
export const SLOW_PACE: Pace = { renewAfterMs: 5 * 60_000, trustMs: 6 * 60_000, pauseMs: 60_000 };
/** How long a refusal is remembered. It is short, because a pod often starts a moment before it has its rights. */
const REFUSAL_MS = 5_000;
/** Evicting a refusal only costs another review. */
const MAX_REFUSALS = 1_000;
/** The backoff after a review that got no verdict. The hub stops retrying by itself after `attempts`. */
const RETRY = { firstMs: 2_000, maxMs: 30_000, attempts: 12 };
/** Limits concurrent reviews of keys that have no grant. The number of grants bounds the other reviews. */
const MAX_IN_FLIGHT = 256;
/** This is more than the verbs that one informer uses. */
const RECHECKED_AT_ONCE = 8;

export interface Grant {
  /** Whose quota it counts against. */
  holder: string;
}

/**
 * Asks the cloud. Resolves to nothing for a refusal, and rejects if there is no verdict. A refusal erases the `known`
 * grant, so it must be certain.
 */
export type Reviewer<G> = (known: G | undefined) => Promise<G | undefined>;
export type Decision<G> = { kind: "granted"; grant: G } | { kind: "refused" } | { kind: "unknown" };

export interface DecisionOptions<G> {
  table: RecordTable;
  /** The most grants in all, and for one holder, so that no holder can evict all the others. */
  max: { all: number; perHolder: number };
  isOnline(): boolean;
  /** Overrides `REFUSAL_MS`. */
  refusalMs?: number | undefined;
  /** An expired grant gives no access. It is erased in the same write as the next new grant. */
  isExpired?(grant: G): boolean;
}

interface Entry<G> {
  grant: G;
  /** On the monotonic clock. */
  confirmedAt: number;
  retryAt: number;
  /** How many reviews in a row got no verdict. */
  failures: number;
  /** When it was last used, and first used after a pause. Only a pace with `pauseMs` notes them. */
  use?: { lastAt: number; resumedAt: number };
}

interface Subscriber<G> {
  reviewer: Reviewer<G>;
  pace: Pace;
}

export class Decisions<G extends Grant> {
  /** Least recently confirmed first. */
  private readonly entries = new Map<string, Entry<G>>();
  private readonly refusals = new LRUCache<string, true>({ max: MAX_REFUSALS, ttl: REFUSAL_MS });
  private readonly inFlight = new Map<string, Promise<void>>();
  private readonly subscribers = new Map<string, Map<AbortController, Subscriber<G>>>();
  /** Reviews of grants that got no verdict. They are retried even if the caller never comes back. */
  private readonly unanswered = new Map<string, Reviewer<G>>();
  private loaded: Promise<void> | undefined;

  constructor(private readonly options: DecisionOptions<G>) {}

  /** The cached decision, however old. It sends no request. */
  async cached(key: string): Promise<Decision<G>> {
    await this.load();
    // The table is emptied when the cloud turns out to be another cluster.
    const entry = (await this.options.table.has(key)) ? this.entries.get(key) : undefined;
    if (!entry) for (const map of [this.entries, this.unanswered]) map.delete(key);
    else if (this.options.isExpired?.(entry.grant)) await this.erase(key);
    else return { kind: "granted", grant: entry.grant };
    return { kind: this.refusals.has(key) ? "refused" : "unknown" };
  }

  /**
   * Reviews the key unless its decision is recent. After `timeoutMs`, it returns the cached decision and the review
   * continues in the background.
   */
  async decide(key: string, reviewer: Reviewer<G>, timeoutMs = Infinity, pace = USUAL_PACE): Promise<Decision<G>> {
    const known = await this.cached(key);
    const waitMs = timeoutMs - this.noteUse(key, pace);
    if (known.kind === "refused" || !this.options.isOnline() || !this.isDue(key, pace.renewAfterMs)) return known;
    const mayWait = this.isDue(key, pace.trustMs) && waitMs >= 0;
    const reviewing = this.review(key, reviewer);
    if (!mayWait) return known;
    await (timeoutMs === Infinity ? reviewing : waitAtMost(waitMs, reviewing));
    return this.cached(key);
  }

  async isEmpty(): Promise<boolean> {
    await this.load();
    return this.entries.size === 0;
  }

  isReviewing(key: string): boolean {
    return this.inFlight.has(key);
  }

  /** Records a grant that the cloud has implied, as by issuing a token. Its next use online is still reviewed. */
  async assume(key: string, grant: G): Promise<void> {
    if ((await this.cached(key)).kind !== "granted") await this.store(key, grant, -Infinity);
  }

  /** Reviews the matching grants now, a few at a time. Each stays valid until the cloud refuses it. */
  async recheck(matches: (grant: G, key: string) => boolean, reviewerFor: (grant: G) => Reviewer<G>): Promise<void> {
    await this.load();
    const matching = [...this.entries].filter(([key, { grant }]) => matches(grant, key));
    for (const [, entry] of matching) entry.confirmedAt = -Infinity;
    for (let at = 0; at < matching.length; at += RECHECKED_AT_ONCE) {
      const batch = matching.slice(at, at + RECHECKED_AT_ONCE);
      await Promise.all(batch.map(([key, { grant }]) => this.review(key, reviewerFor(grant))));
    }
  }

  /** Makes `renewDue` keep reviewing the key until `finished`. The returned signal aborts at the first refusal. */
  subscribe(key: string, reviewer: Reviewer<G>, finished: AbortSignal, pace = USUAL_PACE): AbortSignal {
    const revoked = new AbortController();
    if (finished.aborted) return revoked.signal;
    const subscribers = this.subscribers.get(key) ?? new Map<AbortController, Subscriber<G>>();
    this.subscribers.set(key, subscribers.set(revoked, { reviewer, pace }));
    finished.addEventListener("abort", () => {
      subscribers.delete(revoked);
      if (subscribers.size === 0) this.subscribers.delete(key);
    });
    return revoked.signal;
  }

  renewDue(): void {
    if (!this.options.isOnline()) return;
    for (const [key, reviewer] of this.unanswered) if (this.isDue(key, 0)) void this.review(key, reviewer);
    for (const [key, subscribers] of this.subscribers) {
      const all = this.isDue(key, TRUST_MS) ? [...subscribers.values()] : [];
      // The newest subscriber's token is the least likely to have expired.
      const newest = all.some(({ pace }) => this.isDue(key, pace.trustMs)) && all.at(-1);
      if (newest) void this.review(key, newest.reviewer);
    }
  }

  /** Erases the matching grants. They are then reviewed again online, and give no access offline. */
  async forget(matches: (grant: G, key: string) => boolean): Promise<[key: string, grant: G][]> {
    await this.load();
    const forgotten: [string, G][] = [];
    for (const [key, { grant }] of this.entries) if (matches(grant, key)) forgotten.push([key, grant]);
    await Promise.all(forgotten.map(([key]) => this.erase(key)));
    return forgotten;
  }

  /** Returns how long the grant has been in use without a pause. That time counts against a request's wait. */
  private noteUse(key: string, { pauseMs }: Pace): number {
    const [entry, now] = [this.entries.get(key), performance.now()];
    if (!entry || pauseMs === undefined) return 0;
    const resumedAt = entry.use && now - entry.use.lastAt < pauseMs ? entry.use.resumedAt : now;
    entry.use = { lastAt: now, resumedAt };
    return now - resumedAt;
  }

  private isDue(key: string, ageMs: number): boolean {
    const [entry, now] = [this.entries.get(key), performance.now()];
    return !entry || (now - entry.confirmedAt >= ageMs && now >= entry.retryAt);
  }

  /** Runs one review at a time for each key. It never rejects. */
  private review(key: string, reviewer: Reviewer<G>): Promise<void> {
    const running = this.inFlight.get(key);
    if (running) return running;
    if (this.inFlight.size >= MAX_IN_FLIGHT && !this.entries.has(key)) return Promise.resolve();
    this.unanswered.delete(key);
    const reviewing = reviewer(this.entries.get(key)?.grant)
      .then((grant) => (grant ? this.store(key, grant, performance.now()) : this.refuse(key)))
      .catch(() => {
        const entry = this.entries.get(key);
        if (!entry) return;
        entry.retryAt = performance.now() + Math.min(RETRY.maxMs, RETRY.firstMs * 2 ** entry.failures);
        if (++entry.failures < RETRY.attempts) this.unanswered.set(key, reviewer);
      })
      .finally(() => this.inFlight.delete(key));
    this.inFlight.set(key, reviewing);
    return reviewing;
  }

  private async store(key: string, grant: G, confirmedAt: number): Promise<void> {
    const { table, isExpired } = this.options;
    const isNew = !this.entries.has(key);
    // The table skips a write that changes nothing, so a renewal costs no disk write. Erasures share a new grant's
    // sync.
    const writes: Promise<unknown>[] = [table.put(key, Buffer.from(JSON.stringify(grant)))];
    if (isNew) {
      for (const [old, entry] of this.entries) if (isExpired?.(entry.grant)) writes.push(this.erase(old));
      writes.push(this.makeRoom(grant.holder, 1));
    }
    await Promise.all(writes);
    this.entries.delete(key);
    this.entries.set(key, { grant, confirmedAt, retryAt: 0, failures: 0 });
    // Another new grant may have taken the room meanwhile.
    if (isNew) await this.makeRoom(grant.holder, 0);
  }

  private async makeRoom(holder: string, wanted: 0 | 1): Promise<void> {
    const { max } = this.options;
    const all = [...this.entries.keys()];
    const own = all.filter((other) => this.entries.get(other)?.grant.holder === holder);
    const [oldest] = own.length + wanted > max.perHolder ? own : all.length + wanted > max.all ? all : [];
    if (oldest) await this.erase(oldest);
  }

  private async refuse(key: string): Promise<void> {
    this.refusals.set(key, true, { ttl: this.options.refusalMs ?? REFUSAL_MS });
    await this.erase(key);
    for (const revoked of this.subscribers.get(key)?.keys() ?? []) revoked.abort();
  }

  private erase(key: string): Promise<void> {
    this.entries.delete(key);
    this.unanswered.delete(key);
    return this.options.table.delete(key);
  }

  /** Reads the stored grants. If the disk did not give them all, the next call tries again. */
  private load(): Promise<void> {
    this.loaded ??= this.readMissing().then((isComplete) => {
      if (!isComplete) this.loaded = undefined;
    });
    return this.loaded;
  }

  private async readMissing(): Promise<boolean> {
    const { table } = this.options;
    // The table is never full, so it lacks room only while it cannot be listed.
    const isListed = await table.hasRoom(0);
    const keys = (await table.keys()).filter((key) => !this.entries.has(key));
    const records = await Promise.all(keys.map(async (key) => ({ key, stored: await table.get(key) })));
    for (const { key, stored } of records) {
      if (!stored || this.entries.has(key)) continue;
      const grant = JSON.parse(String(stored.value));
      this.entries.set(key, { grant, confirmedAt: -Infinity, retryAt: 0, failures: 0 });
    }
    return isListed && records.every(({ stored }) => stored);
  }
}
