import type { Outage } from "../fleet-api/index.js";
import type { NodeRecord } from "./record.js";

interface Span {
  record: NodeRecord;
  state: Outage["state"];
  cause: string;
  from: number;
  until: number;
}

/** A timeline or table cannot show more. Selectors narrow the list down. */
const MAX_OUTAGES = 2_000;
const ONGOING = Number.MAX_SAFE_INTEGER;

/** The link outages that nodes reported, and the periods in which they were silent, that lasted past `since`. */
export function outagesOf(records: NodeRecord[], since: number): { items: Outage[]; total: number } {
  const spans = records.flatMap((record) => spansOf(record).filter(({ until }) => until >= since));
  const isOngoing = ({ until }: Span): number => Number(until === ONGOING);
  const items = spans
    .sort((a, b) => isOngoing(b) - isOngoing(a) || b.from - a.from)
    .slice(0, MAX_OUTAGES)
    .map(({ record, state, cause, from, until }) => ({
      node: record.name,
      pool: record.status.pool.name,
      state,
      cause,
      from: new Date(from).toISOString(),
      until: until === ONGOING ? "" : new Date(until).toISOString(),
    }));
  return { items, total: spans.length };
}

function spansOf(record: NodeRecord): Span[] {
  const { presence, seenAt, silences, status } = record;
  const reported = status.history.changes.flatMap(({ state, since, cause }, index, changes): Span[] => {
    if (state === "online") return [];
    const [from, next] = [Date.parse(since), changes[index + 1]];
    const until = next ? Date.parse(next.since) : presence === "reporting" ? ONGOING : seenAt;
    return [{ record, state, cause, from, until: Math.max(from, until) }];
  });
  const silent = presence === "silent" ? [...silences, { from: seenAt, until: ONGOING }] : silences;
  return [...reported, ...silent.map((span): Span => ({ record, state: "unknown", cause: "", ...span }))];
}
