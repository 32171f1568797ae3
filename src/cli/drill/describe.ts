/** Formats a drill's start and its result as text. */
import { count, duration, safeText, table } from "../../base/index.js";
import type { DrillReport } from "../../drill/index.js";
import { refusedLines } from "../status/outages.js";

const MAX_REFUSED_ROWS = 20;

export function describeStart({ endsAt, startedAt, restartPods, scheduling }: DrillReport): string {
  const length = duration(Date.parse(endsAt) - Date.parse(startedAt));
  const until = safeText(endsAt.replace(/\.\d+Z$/, "Z"));
  const pods = restartPods ? ", and its pods are being restarted" : "";
  return `The hub is offline for ${length}, until ${until}. The Node is ${safeText(scheduling)}${pods}.\n\n`;
}

export function describeResult(report: DrillReport): string {
  const { pods, refused, obstacles } = report;
  const failed = pods.flatMap(({ pod, identity, result, detail }) => {
    if (result !== "failed") return [];
    const own = refused.filter((row) => row.identity === identity).map(({ verb, resource }) => `${verb} ${resource}`);
    const suspects = own.length > 0 ? [["", `its service account was refused: ${[...new Set(own)].join(", ")}`]] : [];
    return [[pod, detail], ...suspects];
  });
  const untested = pods.filter(({ result, detail }) => result !== "failed" && detail);
  const sections = Object.entries({
    "Failed pods": failed,
    "Not fully tested": untested.map(({ pod, detail }) => [pod, detail]),
    "Refused requests": refused.length > 0 ? refusedLines(refused, MAX_REFUSED_ROWS).map((line) => [line]) : [],
    "In the way of an offline reboot; see edgehub status": obstacles.map((message) => [message]),
  }).flatMap(([title, rows]) => (rows.length > 0 ? `${title}\n${table(rows, "  ")}` : []));
  return [`${safeText(headline(report))}\n`, ...sections].join("\n");
}

function headline({ state, cause, pods, refused }: DrillReport): string {
  if (state === "interrupted") return `The drill was interrupted, and has no verdict: ${cause}.`;
  const judged = pods.filter(({ result }) => result !== "skipped");
  const passed = judged.filter(({ result }) => result === "passed").length;
  const verb = judged.some(({ restarted }) => restarted) ? "came back" : "kept running";
  const requests = refused.reduce((sum, row) => sum + row.count, 0);
  const totals = `${passed} of ${count(judged.length, "pod")} ${verb}, ${count(requests, "request")} refused`;
  return `The drill ${state === "passed" ? "passed" : "FAILED"}: ${cause ? `${cause}; ` : ""}${totals}.`;
}
