/** Formats the refused requests and the last drill. */
import { age, duration, table } from "../../base/index.js";
import type { DrillSummary } from "../../drill/index.js";
import type { RefusedRequests } from "../../refused-requests/index.js";

export interface OutageSections {
  refused?: RefusedRequests[];
  drill?: DrillSummary;
}

/** This keeps the status on one screen. */
const MAX_ROWS = 5;

/** The topics of `edgehub status`. Only the newest outage with refusals is shown. */
export function outageTopics({ refused = [], drill }: OutageSections, now: number): [string, string[]][] {
  const [first] = refused;
  const newest = refused.filter(({ outage }) => outage === first?.outage);
  const heading = ({ outage, outageSince, drill }: RefusedRequests): string => {
    const what = drill ? "drill" : "outage";
    return outage === "current" ? `in this ${what}` : `in the ${what} that began ${age(outageSince, now)} ago`;
  };
  return [
    ["Drill", drill ? [drillLine(drill, now)] : []],
    ["Refused", first ? [heading(first), ...refusedLines(newest, MAX_ROWS)] : []],
  ];
}

export function refusedLines(refused: RefusedRequests[], max: number): string[] {
  const rows = refused.slice(0, max).map((row) => [`${row.count}x`, row.client, row.verb, row.resource, row.identity]);
  const more = refused.length > max ? [`and ${refused.length - max} more; see --json`] : [];
  return [...table(rows).trimEnd().split("\n"), ...more];
}

function drillLine({ state, endsAt, endedAt }: DrillSummary, now: number): string {
  if (state === "running") return `ends in ${duration(Date.parse(endsAt) - now)}, or with: edgehub drill --stop`;
  return `${state} ${age(endedAt, now)} ago${state === "passed" ? "" : "; see: edgehub drill --result"}`;
}
