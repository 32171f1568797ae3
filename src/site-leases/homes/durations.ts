/** Remembers how long each Lease is held for, so that a wait is long enough when its record is gone. */
import type { Lease } from "../contract.js";
import { covers, holderOf, keyOf } from "./leases.js";
import { atMostSince, type Moment, now } from "./moment.js";
import type { KnownLease, StateFile } from "./state.js";

/** The duration of Kubernetes' own components and of controller-runtime. */
const USUAL_SECONDS = 15;
export const USUAL_MS = USUAL_SECONDS * 1000;
/** A mistaken duration must not close a Lease for years. */
const MAX_SECONDS = 3600;
/** The Lease that was added longest ago is forgotten first. */
const MAX_KNOWN = 1024;
/** client-go gives up after its renew deadline and one retry period, which is 12 of 15 s. The rest is to spare. */
const SPARE_SHARE = 0.2;
const MIN_SPARE_MS = 1_000;

export function durationMs(lease: Lease | undefined): number {
  const seconds = lease?.spec?.leaseDurationSeconds;
  return Math.min(seconds !== undefined && seconds > 0 ? seconds : USUAL_SECONDS, MAX_SECONDS) * 1000;
}

/** A client counts its term from the answer, and its rivals from the write. So an answer may be only this late. */
export function latestAnswerMs(lease: Lease | undefined): number {
  return Math.max(MIN_SPARE_MS, durationMs(lease) * SPARE_SHARE);
}

export class Durations {
  /** Since when each Lease has been seen with a shorter duration than the known one. */
  private readonly shorterSince = new WeakMap<KnownLease, number>();

  constructor(private readonly file: StateFile) {}

  /** The longest duration of the Leases that a pattern or a key names. */
  longestMs(pattern: string): number {
    const known = this.file.state.leases.filter(({ key }) => covers(pattern, key));
    return (known.length > 0 ? Math.max(...known.map(({ seconds }) => seconds)) : USUAL_SECONDS) * 1000;
  }

  /** How long a holder that this hub knows nothing of may go on leading. `next` shows what its rivals are set to. */
  waitMs(key: string, next?: Lease): number {
    return Math.max(this.longestMs(key), holderOf(next) ? durationMs(next) : 0);
  }

  async see(lease: Lease | undefined): Promise<void> {
    if (!lease || !holderOf(lease)) return;
    const [key, seconds] = [keyOf(lease.metadata), durationMs(lease) / 1000];
    const known = this.find(key);
    if (known && seconds < known.seconds) {
      const since = this.shorterSince.get(known) ?? performance.now();
      this.shorterSince.set(known, since);
      if (performance.now() - since < 2 * known.seconds * 1000) return;
    }
    if (known) this.shorterSince.delete(known);
    if (known?.seconds === seconds) return;
    (known ?? this.add(key)).seconds = seconds;
    await this.file.save();
  }

  /** A Lease that was deleted on purpose may be made again with any duration. */
  noteDeleted(key: string): void {
    const known = this.find(key);
    if (known) known.seconds = Math.min(known.seconds, USUAL_SECONDS);
  }

  /** Resolves to whether the release is on disk. */
  noteReleased(key: string): Promise<boolean> {
    (this.find(key) ?? this.add(key)).releasedAt = now();
    return this.file.save();
  }

  /** Whether a holder that this hub confirmed at `heldAt` cannot have lost the Lease since, in any copy of the store. */
  isStillHeld(lease: Lease, heldAt: Moment): boolean {
    const at = now();
    const [age, releasedAt] = [atMostSince(heldAt, at), this.find(keyOf(lease.metadata))?.releasedAt];
    return age < durationMs(lease) * (1 - SPARE_SHARE) && !(releasedAt && atMostSince(releasedAt, at) <= age);
  }

  private find(key: string): KnownLease | undefined {
    return this.file.state.leases.find((known) => known.key === key);
  }

  private add(key: string): KnownLease {
    const { leases } = this.file.state;
    const known = { key, seconds: USUAL_SECONDS };
    if (leases.push(known) > MAX_KNOWN) leases.shift();
    return known;
  }
}
