/** What the cloud decided, believed briefly online and for as long as it takes offline. */
import { LRUCache } from "lru-cache";
import { waitAtMost } from "../base/index.js";
import type { RecordTable } from "../storage/index.js";

/** With the 10 s for which the API server itself remembers a token, what is taken away is gone within a minute. */
export const TRUST_MS = 40_000;
/** A grant that is used this late is renewed in the background, so that a busy caller never waits. */
const RENEW_AFTER_MS = 30_000;
/** Short, since a pod often starts a moment before its rights are in place. */
const REFUSAL_MS = 5_000;
/** A refusal that is pushed out only costs another question. */
const MAX_REFUSALS = 1_000;
/** The pause after a question that got no verdict, such as a 429. It doubles, for so many questions in a row. */
const RETRY = { firstMs: 2_000, maxMs: 30_000, attempts: 12 };
/** Questions about keys with no grant. Those about grants are as bounded as the grants are. */
const MAX_UNDER_WAY = 256;
/** More than the verbs of one informer. */
const RECHECKED_AT_ONCE = 8;

export interface Grant {
  /** Whose quota it counts against. */
  holder: string;
}

/** Resolves to nothing for a no, and rejects if there is no verdict. A no erases `known`, so it must be certain. */
export type Ask<G> = (known: G | undefined) => Promise<G | undefined>;
export type Decision<G> = { kind: "granted"; grant: G } | { kind: "refused" } | { kind: "unknown" };

export interface DecisionOptions<G> {
  table: RecordTable;
  /** At most this many grants, and this many for one holder, so that none pushes the others out. */
  max: { all: number; perHolder: number };
  isOnline(): boolean;
  /** How long a no is remembered, where that is not the usual time. */
  refusalMs?: number | undefined;
  /** Such a grant counts for nothing, and is erased in one write with the next new one. */
  isSpent?(grant: G): boolean;
}

interface Entry<G> {
  grant: G;
  /** On the monotonic clock. */
  confirmedAt: number;
  retryAt: number;
  /** How many questions in a row got no verdict. */
  failures: number;
}

/** Grants lie on disk. A refusal erases the grant, so nothing that was refused ever takes room there. */
export class Decisions<G extends Grant> {
  /** Least recently confirmed first. */
  private readonly entries = new Map<string, Entry<G>>();
  private readonly refusals = new LRUCache<string, true>({ max: MAX_REFUSALS, ttl: REFUSAL_MS });
  private readonly underWay = new Map<string, Promise<void>>();
  private readonly holds = new Map<string, Map<AbortController, Ask<G>>>();
  /** Questions about grants that got no verdict. They are repeated even if the caller never comes back. */
  private readonly unanswered = new Map<string, Ask<G>>();
  private loaded: Promise<void> | undefined;

  constructor(private readonly options: DecisionOptions<G>) {}

  /** What is remembered, however old. */
  async recall(key: string): Promise<Decision<G>> {
    await this.load();
    // The shelf is emptied when the cloud turns out to be another cluster.
    const entry = (await this.options.table.has(key)) ? this.entries.get(key) : undefined;
    if (!entry) for (const map of [this.entries, this.unanswered]) map.delete(key);
    else if (this.options.isSpent?.(entry.grant)) await this.erase(key);
    else return { kind: "granted", grant: entry.grant };
    return { kind: this.refusals.has(key) ? "refused" : "unknown" };
  }

  /** Asks unless what is remembered is recent. After `timeoutMs`, that stands and the question goes on. */
  async decide(key: string, ask: Ask<G>, timeoutMs = Infinity): Promise<Decision<G>> {
    const known = await this.recall(key);
    if (known.kind === "refused" || !this.options.isOnline() || !this.isDue(key, RENEW_AFTER_MS)) return known;
    const mayWait = this.isDue(key, TRUST_MS);
    const asking = this.ask(key, ask);
    if (!mayWait) return known;
    await (timeoutMs === Infinity ? asking : waitAtMost(timeoutMs, asking));
    return this.recall(key);
  }

  async isEmpty(): Promise<boolean> {
    await this.load();
    return this.entries.size === 0;
  }

  isAsking(key: string): boolean {
    return this.underWay.has(key);
  }

  /** Records a grant that the cloud has implied. Its next use online asks all the same. */
  async assume(key: string, grant: G): Promise<void> {
    if ((await this.recall(key)).kind !== "granted") await this.keep(key, grant, -Infinity);
  }

  /** Asks about these grants now, a few at a time. Each stands until the cloud says no. */
  async recheck(matches: (grant: G, key: string) => boolean, question: (grant: G) => Ask<G>): Promise<void> {
    await this.load();
    const doubted = [...this.entries].filter(([key, { grant }]) => matches(grant, key));
    for (const [, entry] of doubted) entry.confirmedAt = -Infinity;
    for (let at = 0; at < doubted.length; at += RECHECKED_AT_ONCE) {
      const some = doubted.slice(at, at + RECHECKED_AT_ONCE);
      await Promise.all(some.map(([key, { grant }]) => this.ask(key, question(grant))));
    }
  }

  /** Has `renewHeld` keep asking until `finished`. The result aborts at the first no. */
  hold(key: string, ask: Ask<G>, finished: AbortSignal): AbortSignal {
    const revoked = new AbortController();
    if (finished.aborted) return revoked.signal;
    const holds = this.holds.get(key) ?? new Map<AbortController, Ask<G>>();
    this.holds.set(key, holds.set(revoked, ask));
    finished.addEventListener("abort", () => {
      holds.delete(revoked);
      if (holds.size === 0) this.holds.delete(key);
    });
    return revoked.signal;
  }

  renewHeld(): void {
    if (!this.options.isOnline()) return;
    for (const [key, ask] of this.unanswered) if (this.isDue(key, 0)) void this.ask(key, ask);
    for (const [key, holds] of this.holds) {
      // The newest holder's token is the least likely to have expired.
      const ask = this.isDue(key, TRUST_MS) && [...holds.values()].at(-1);
      if (ask) void this.ask(key, ask);
    }
  }

  /** Makes these grants unknown, so that they are asked for again online and count for nothing offline. */
  async forget(matches: (grant: G, key: string) => boolean): Promise<[key: string, grant: G][]> {
    await this.load();
    const forgotten: [string, G][] = [];
    for (const [key, { grant }] of this.entries) if (matches(grant, key)) forgotten.push([key, grant]);
    await Promise.all(forgotten.map(([key]) => this.erase(key)));
    return forgotten;
  }

  private isDue(key: string, ageMs: number): boolean {
    const [entry, now] = [this.entries.get(key), performance.now()];
    return !entry || (now - entry.confirmedAt >= ageMs && now >= entry.retryAt);
  }

  /** One question at a time for each key. It never rejects. */
  private ask(key: string, ask: Ask<G>): Promise<void> {
    const running = this.underWay.get(key);
    if (running) return running;
    if (this.underWay.size >= MAX_UNDER_WAY && !this.entries.has(key)) return Promise.resolve();
    this.unanswered.delete(key);
    const asking = ask(this.entries.get(key)?.grant)
      .then((grant) => (grant ? this.keep(key, grant, performance.now()) : this.refuse(key)))
      .catch(() => {
        const entry = this.entries.get(key);
        if (!entry) return;
        entry.retryAt = performance.now() + Math.min(RETRY.maxMs, RETRY.firstMs * 2 ** entry.failures);
        if (++entry.failures < RETRY.attempts) this.unanswered.set(key, ask);
      })
      .finally(() => this.underWay.delete(key));
    this.underWay.set(key, asking);
    return asking;
  }

  private async keep(key: string, grant: G, confirmedAt: number): Promise<void> {
    const { table, isSpent } = this.options;
    const isNew = !this.entries.has(key);
    // The shelf writes only what has changed, so a renewal costs the flash nothing. Erasures share a new grant's sync.
    const writes: Promise<unknown>[] = [table.put(key, Buffer.from(JSON.stringify(grant)))];
    if (isNew) {
      for (const [old, entry] of this.entries) if (isSpent?.(entry.grant)) writes.push(this.erase(old));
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
    for (const revoked of this.holds.get(key)?.keys() ?? []) revoked.abort();
  }

  private erase(key: string): Promise<void> {
    this.entries.delete(key);
    this.unanswered.delete(key);
    return this.options.table.delete(key);
  }

  private load(): Promise<void> {
    const { table } = this.options;
    this.loaded ??= table.keys().then(async (keys) => {
      const records = await Promise.all(keys.map(async (key) => ({ key, held: await table.get(key) })));
      for (const { key, held } of records) {
        if (held)
          this.entries.set(key, {
            grant: JSON.parse(String(held.value)),
            confirmedAt: -Infinity,
            retryAt: 0,
            failures: 0,
          });
      }
    });
    return this.loaded;
  }
}
