/** Totals by calendar month in UTC, and their projection, as pure functions. Times are in ms since 1970. */

export interface Bytes {
  sent: number;
  received: number;
}

export interface Month extends Bytes {
  /** Such as `2026-12`. */
  month: string;
  /** When the count began in this month. */
  since: number;
}

/** The section `linkUsage` of the status. */
export interface LinkUsage extends Bytes {
  month: string;
  since: string;
  /** Both directions at the month's end, at the rate so far. It is null while too little time has been counted. */
  projected: number | null;
  /** The same rate over the whole month, which is more than `projected` if the count began late. */
  wholeMonth: number | null;
  previous?: Bytes & { month: string };
  clockBehind?: true;
}

/** A year's bills can be compared. The months that were counted last stay, whatever their dates. */
const MAX_MONTHS = 13;
/** A start lists everything, so an earlier projection would be far too high. */
const MIN_PROJECTED_MS = 3_600_000;

export function monthOf(time: number): string {
  return new Date(time).toISOString().slice(0, 7);
}

function monthStart(time: number, later = 0): number {
  const date = new Date(time);
  return Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + later);
}

/** Adds the bytes of the `ms` before `now` to the month of `now`, which comes last in the result. */
export function withBytes(months: Month[], { sent, received }: Bytes, now: number, ms: number): Month[] {
  const month = monthOf(now);
  const known = months.find((each) => each.month === month);
  const since = Math.round(Math.min(known?.since ?? now, Math.max(now - ms, monthStart(now))));
  const sum = { month, since, sent: sent + (known?.sent ?? 0), received: received + (known?.received ?? 0) };
  return [...months.filter((each) => each !== known), sum].slice(-MAX_MONTHS);
}

/** The rate is taken over calendar time, so a shop that is switched off each night is projected as such. */
export function usageAt(months: Month[], now: number): LinkUsage {
  const find = (time: number): Month | undefined => months.find(({ month }) => month === monthOf(time));
  const { sent = 0, received = 0, since = now } = find(now) ?? {};
  const [start, end] = [monthStart(now), monthStart(now, 1)];
  const over = (ms: number): number | null =>
    now - since < MIN_PROJECTED_MS ? null : Math.round(((sent + received) * ms) / (now - since));
  const previous = find(start - 1);
  return {
    month: monthOf(now),
    since: new Date(since).toISOString(),
    sent,
    received,
    projected: over(end - since),
    wholeMonth: over(end - start),
    ...(previous && { previous: { month: previous.month, sent: previous.sent, received: previous.received } }),
  };
}
