/** Lets a request reach the store only under a claim that has been open for one lease duration. */
import type { Lease, LeaseEvent, LeaseName, LeaseStore } from "../contract.js";
import type { Backend } from "./backend.js";
import { type Durations, USUAL_MS } from "./durations.js";
import { covers, expired, isIn, keyOf, unavailable } from "./leases.js";
import { atLeastSince, type Moment } from "./moment.js";
import type { Claim } from "./state.js";

/** Forgetting them only repeats a check. */
const MAX_ADMITTED = 1024;

/** The current home, which is replaced at each move. */
export interface Home {
  backend: Backend;
  /** Aborts when this hub leaves the home. */
  left: AbortSignal;
}

export interface GuardOptions {
  home(): Home | undefined;
  /** The claims in that home that every member has promised. */
  openClaims(): Claim[];
  withheld(): readonly string[];
  /** Why Leases are refused now. */
  reason(): string | undefined;
  durations: Durations;
}

export class GuardedStore implements LeaseStore {
  /** The Leases that were written since a claim opened. A longer duration does not make them wait again. */
  private readonly admitted = new WeakMap<Moment, Set<string>>();

  constructor(private readonly options: GuardOptions) {}

  private claimFor(key: string, next?: Lease): Claim | undefined {
    const waitMs = this.options.durations.waitMs(key, next);
    const hasWaited = ({ openedAt }: Claim): boolean =>
      openedAt !== undefined && (this.admitted.get(openedAt)?.has(key) || atLeastSince(openedAt) >= waitMs);
    return this.options.openClaims().find((claim) => covers(claim.pattern, key) && hasWaited(claim));
  }

  /** Whether a pattern has finished its move. One of its Leases may still wait, if its duration is unusually long. */
  serves(pattern: string): boolean {
    const waitMs = Math.min(this.options.durations.waitMs(pattern), USUAL_MS);
    const hasWaited = ({ openedAt }: Claim): boolean => openedAt !== undefined && atLeastSince(openedAt) >= waitMs;
    return this.options.openClaims().some((claim) => covers(claim.pattern, pattern) && hasWaited(claim));
  }

  async get(name: LeaseName, signal: AbortSignal): Promise<Lease | undefined> {
    const { home } = this.admit(keyOf(name));
    const lease = await home.backend.get(name, signal);
    void this.options.durations.see(lease);
    this.assertCurrent(home);
    return lease;
  }

  async list(namespace: string, signal: AbortSignal): Promise<{ items: Lease[]; resourceVersion: string }> {
    const home = this.options.home();
    const closed = this.options.withheld().find((pattern) => isIn(namespace, pattern) && !this.serves(pattern));
    if (!home || closed) throw this.refusal(closed ?? `${namespace}/*`);
    const { items, resourceVersion } = await home.backend.list(namespace, signal);
    this.assertCurrent(home);
    return { items: items.filter((lease) => this.isNamed(lease)), resourceVersion };
  }

  async swap(previous: Lease | undefined, next: Lease | undefined, signal: AbortSignal): Promise<Lease | "conflict"> {
    const { durations } = this.options;
    const key = keyOf(((next ?? previous) as Lease).metadata);
    const { home, claim } = this.admit(key, next);
    const openedAt = claim.openedAt as Moment;
    const result = await home.backend.swap(previous, next, signal);
    if (result === "conflict") return result;
    // The answer does not wait for the disk, since a late one would lengthen its holder's term.
    if (next) void durations.see(next);
    else durations.noteDeleted(key);
    // The wait after a claim's end counts from that end, so no write may be confirmed later.
    const isOpen = this.options.openClaims().some((open) => open.openedAt === openedAt && covers(open.pattern, key));
    if (!isOpen) throw this.refusal(key);
    this.assertCurrent(home);
    const keys = this.admitted.get(openedAt) ?? new Set();
    if (keys.size >= MAX_ADMITTED) keys.clear();
    this.admitted.set(openedAt, keys.add(key));
    return result;
  }

  async *watch(resourceVersion: string, signal: AbortSignal): AsyncGenerator<LeaseEvent> {
    const home = this.options.home();
    if (!home) throw this.refusal("");
    const stopping = new AbortController();
    const stop = (): void => stopping.abort();
    for (const each of [signal, home.left]) each.addEventListener("abort", stop);
    try {
      if (signal.aborted) return;
      for await (const event of home.backend.watch(resourceVersion, stopping.signal))
        if (this.isNamed(event.lease)) yield event;
    } catch (error) {
      if (!stopping.signal.aborted) throw error;
    } finally {
      for (const each of [signal, home.left]) each.removeEventListener("abort", stop);
    }
    if (!signal.aborted) throw expired(resourceVersion);
  }

  /** The store may still have Leases of an earlier setting. */
  private isNamed({ metadata }: Lease): boolean {
    return this.options.withheld().some((pattern) => covers(pattern, keyOf(metadata)));
  }

  private admit(key: string, next?: Lease): { home: Home; claim: Claim } {
    const [home, claim] = [this.options.home(), this.claimFor(key, next)];
    if (!home || !claim) throw this.refusal(key);
    return { home, claim };
  }

  private assertCurrent(home: Home): void {
    if (home.left.aborted) throw unavailable("the site Leases have just moved to another store");
  }

  private refusal(key: string): Error {
    const waiting = `${key} is moving to the site, and a holder in its old home may still lead`;
    return unavailable(this.options.reason() ?? waiting);
  }
}
