import { type Bytes, type LinkUsage, type Month, monthOf, usageAt, withBytes } from "./months.js";

/** What is kept across restarts. */
export interface Counted {
  /** The date of the last count, in ms since 1970. */
  at: number;
  months: Month[];
}

export interface Reading extends Bytes {
  /** The machine's clock, in ms since 1970. */
  date: number;
  /** Monotonic ms. */
  uptime: number;
  /** Whether the cloud is reached. Its certificate is then valid by this clock, which cannot be far off. */
  isOnline: boolean;
}

/** A clock that moves this much more or less than the uptime was set. */
const STEP_MS = 60_000;
/** The bytes of at most this long follow a clock that is set. A wrong clock is set soon after the link comes up. */
const RECENT_MS = 24 * 3_600_000;

/** Turns the totals since the process began into totals by month, on a machine whose clock may be wrong at boot. */
export class MonthCounter {
  private settled: Month[];
  /** The totals and the uptime up to which `settled` goes. What came later belongs to the month of `now`. */
  private mark = { sent: 0, received: 0, uptime: 0 };
  private last: Reading | undefined;
  private now = 0;
  /** The stored date. Time does not go back behind it until the cloud has been reached. */
  private notBefore: number;

  constructor(stored: Counted | undefined) {
    this.settled = stored?.months ?? [];
    this.notBefore = stored?.at ?? 0;
  }

  count(reading: Reading): { counted: Counted; usage: LinkUsage } {
    if (reading.isOnline) this.notBefore = 0;
    const [last, now] = [this.last, Math.max(reading.date, this.notBefore)];
    if (last && Math.abs(now - this.now - (reading.uptime - last.uptime)) < STEP_MS) {
      const isNewMonth = monthOf(now) !== monthOf(this.now);
      if (isNewMonth || last.uptime - this.mark.uptime > RECENT_MS) {
        this.settled = this.monthsAt(last, this.now);
        this.mark = last;
      }
    }
    [this.last, this.now] = [reading, now];
    const months = this.monthsAt(reading, now);
    const usage = usageAt(months, now);
    return { counted: { at: now, months }, usage: now > reading.date ? { ...usage, clockBehind: true } : usage };
  }

  private monthsAt({ sent, received, uptime }: Reading, now: number): Month[] {
    const { mark } = this;
    const recent = { sent: sent - mark.sent, received: received - mark.received };
    return withBytes(this.settled, recent, now, uptime - mark.uptime);
  }
}
