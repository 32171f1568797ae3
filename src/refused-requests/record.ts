/** Counts the refused requests of two outages. */
import { isDrill, type Link } from "../cloud/index.js";

/** What refused requests are grouped by. It holds no object's name, query or credential. */
export interface RequestKind {
  client: string;
  identity: string;
  verb: string;
  resource: string;
}

/** One entry of `refused` in the status. */
export interface RefusedRequests extends RequestKind {
  count: number;
  outage: "current" | "last";
  outageSince: string;
  drill: boolean;
}

interface Outage {
  since: string;
  drill: boolean;
  rows: (RequestKind & { count: number })[];
}

export interface Outages {
  current?: Outage | undefined;
  last?: Outage | undefined;
}

/** A client chooses its own name and paths, so one identity may fill only a part of an outage's rows. */
const MAX_ROWS = { all: 200, ofIdentity: 40 };
const OTHER = { client: "(other)", verb: "(other)", resource: "(other)" };
/** A shorter outage with no refusals is forgotten, so that a flapping link does not erase the record of a long one. */
const BRIEF_MS = 60_000;

export class RefusalRecord {
  constructor(readonly outages: Outages = {}) {}

  /** Returns whether the rows have changed. An outage that was current at the last stop goes on if the link is down. */
  noteLink(link: Link, now = Date.now()): boolean {
    const { outages } = this;
    const { current } = outages;
    const isOffline = link.state === "offline";
    if (link.state === "connecting" || (current && isOffline && current.drill === isDrill(link))) return false;
    outages.current = isOffline ? { since: link.since.toISOString(), drill: isDrill(link), rows: [] } : undefined;
    if (!current) return false;
    if (current.rows.length === 0 && !current.drill && now - Date.parse(current.since) < BRIEF_MS) return false;
    const hadRows = current.rows.length > 0 || Boolean(outages.last?.rows.length);
    outages.last = current;
    return hadRows;
  }

  /** Returns whether the request needed a new row. */
  count(kind: RequestKind): boolean {
    const rows = this.outages.current?.rows;
    if (!rows) return false;
    const rowOf = ({ client, identity, verb, resource }: RequestKind) =>
      rows.find(
        (row) => row.client === client && row.identity === identity && row.verb === verb && row.resource === resource,
      );
    const { identity } = kind;
    let counted = kind;
    if (!rowOf(counted) && rows.filter((row) => row.identity === identity).length >= MAX_ROWS.ofIdentity)
      counted = { identity, ...OTHER };
    if (!rowOf(counted) && rows.length >= MAX_ROWS.all) counted = { identity: "(other)", ...OTHER };
    const row = rowOf(counted);
    if (row) row.count++;
    else rows.push({ count: 1, ...counted });
    return !row;
  }

  /** The current outage comes first, and within each the largest count. */
  list(): RefusedRequests[] {
    return (["current", "last"] as const).flatMap((outage) => {
      const { rows = [], since = "", drill = false } = this.outages[outage] ?? {};
      const sorted = rows.toSorted((a, b) => b.count - a.count);
      return sorted.map(({ count, ...kind }) => ({ ...kind, count, outage, outageSince: since, drill }));
    });
  }
}
