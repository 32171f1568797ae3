/** Formats the status as text: a row for each topic, and then the problems. */
import { age, count, duration, type PublicProblem, safeText, size, table } from "../../base/index.js";
import { gatewayLines } from "./gateway.js";
import { monthLines } from "./month.js";
import { outageTopics } from "./outages.js";
import { deadPeerLines, poolLines, siteLeaseLines } from "./pool.js";
import { type CertificateStatus, EXIT, exitCodeOf, type OverlaidPod, type Report } from "./report.js";

/** A topic's first line is printed beside its name, and the others below. Falsy entries are skipped. */
type Lines = (string | false | undefined)[];

/** These limits keep the status on one screen. `--json` prints everything. */
const MAX_LINES = { traffic: 5, other: 10 };

export function describeStatus(report: Report, now = Date.now()): string {
  const topics: [string, Lines][] = [
    ["Link", link(report, now)],
    ["Gateway", gatewayLines(report, now)],
    ["Pool", poolLines(report)],
    ["Site Leases", siteLeaseLines(report)],
    ["Dead peers", deadPeerLines(report, now)],
    ["Site API", siteApi(report)],
    ["Offline reboot", reboot(report)],
    ["Longest outage", outageLimit(report, now)],
    ...outageTopics(report, now),
    ["Journal", journal(report)],
    ["Cache", cache(report)],
    ["Certificates", Object.entries(report.certificates ?? {}).map(([kind, status]) => certificate(kind, status, now))],
    ["This month", monthLines(report)],
    ["Link use", traffic(report)],
    ["Overlaid pods", overlay(report)],
    ["Containers", containers(report, now)],
    ["Collector", collector(report, now)],
  ];
  const rows = topics.flatMap(([name, lines]) => lines.filter(Boolean).map((line, at) => [at === 0 ? name : "", line]));
  const [problems, issues] = [report.problems ?? [], report.autonomy?.problems ?? []];
  const sections = Object.entries({
    Problems: problems.filter(({ waiting }) => !waiting),
    "In the way of an offline reboot": issues.filter(({ blocking }) => blocking !== false),
    "Risks for an offline reboot": issues.filter(({ blocking }) => blocking === false),
    "Not checked for an offline reboot": report.autonomy?.unchecked ?? [],
    Waiting: problems.filter(({ waiting }) => waiting),
  }).map(([title, entries]) => problemSection(title, entries));
  return [`${safeText(report.node)}: ${safeText(headline(report))}\n`, table(rows), ...sections]
    .filter(Boolean)
    .join("\n");
}

function headline(report: Report): string {
  const needsAttention = exitCodeOf(report) === EXIT.needsAttention;
  const version = report.version ? ` (edgehub ${report.version})` : "";
  return `${report.cloud.state}, ${needsAttention ? "NEEDS ATTENTION" : "no problems"}${version}`;
}

function link({ cloud }: Report, now: number): Lines {
  const { state, since, cause, detail, leader, servers = [] } = cloud;
  const through = state === "relayed" && leader ? ` through ${leader}` : "";
  return [
    `${state}${through} for ${age(since, now)}, since ${since.replace(/\.\d+Z$/, "Z")}`,
    cause && `cause: ${cause}${detail ? ` (${detail})` : ""}`,
    ...servers.map(({ url, healthy }) => `${url} is ${healthy ? "up" : "down"}`),
  ];
}

function siteApi({ siteApi }: Report): Lines {
  if (!siteApi) return [];
  const { port, addresses, error, technicians } = siteApi;
  const users = technicians ? `root and the technicians of ${technicians}` : "root; see `edgehub kubeconfig`";
  return [addresses.length > 0 && `port ${port} of ${addresses.join(" and ")}, for ${users}`, error];
}

function reboot({ autonomy, node }: Report): Lines {
  if (!autonomy) return [];
  const isCacheEmpty = autonomy.problems.some(({ code }) => code === "cache-empty");
  if (isCacheEmpty || (autonomy.enabled && !autonomy.ready)) return ["would NOT survive; see below"];
  const reservation = autonomy.unchecked?.length ? " as far as could be checked; see below for what was not" : "";
  if (autonomy.enabled) return [`would survive${reservation}`];
  return [
    "not checked, as autonomy is off",
    `turn it on with: kubectl annotate node ${node} node.beta.openyurt.io/autonomy=true`,
  ];
}

function outageLimit({ outageLimit }: Report, now: number): Lines {
  if (!outageLimit) return [];
  const { until, certificate, effect } = outageLimit;
  const [left, name] = [Date.parse(until) - now, `the ${certificate === "ca" ? "CA" : certificate} certificate`];
  if (left <= 0) return [`none: ${name} has expired, so ${effect}`];
  return [`${duration(left)}, until ${name} expires (${until.slice(0, 10)})`, `after that, ${effect}`];
}

function journal({ journal }: Report): Lines {
  if (!journal?.pending) return [];
  return [
    `waiting for the cloud: ${count(journal.pending - journal.events, "write")} and ${count(journal.events, "Event")}`,
  ];
}

function cache({ cache, encryption }: Report): Lines {
  if (!cache) return [];
  const key = encryption ? `, ${encryption.key ? `encrypted with key ${encryption.key}` : "not encrypted"}` : "";
  return [`${count(cache.objects, "object")} in ${count(cache.views, "view")}, ${size(cache.bytes)}${key}`];
}

function certificate(kind: string, { expires, renews, pendingRequest }: CertificateStatus, now: number): string {
  const requested = pendingRequest ? ", a new one is asked for" : "";
  if (!expires) return `${kind}: none${requested}`;
  const [left, day] = [Date.parse(expires) - now, expires.slice(0, 10)];
  if (left <= 0) return `${kind}: EXPIRED ${age(expires, now)} ago (${day})${requested}`;
  const dueIn = Date.parse(renews ?? "") - now;
  const renewal = !renews ? "not renewed by the hub" : dueIn > 0 ? `renewed in ${duration(dueIn)}` : "renewal is due";
  return `${kind}: expires in ${duration(left)} (${day})${requested || `, ${renewal}`}`;
}

function traffic({ traffic }: Report): Lines {
  if (!traffic) return [];
  if (traffic.length === 0) return ["none since the hub started"];
  const rows = traffic.map(({ client, received, sent, resource }) => [
    client || "unnamed",
    `${size(received)} in`,
    `${size(sent)} out`,
    resource && `most for ${resource}`,
  ]);
  return atMost(MAX_LINES.traffic, table(rows).trimEnd().split("\n"));
}

function overlay({ overlay, node: own }: Report): Lines {
  const line = ({ namespace, name, node = own, addresses = [], ready }: OverlaidPod): string => {
    const where = addresses.length > 0 ? ` at ${addresses.join(", ")}` : "";
    return `${namespace}/${name}${node === own ? "" : ` on ${node}`} is ${ready ? "ready" : "not ready"}${where}`;
  };
  return atMost(MAX_LINES.other, (overlay?.pods ?? []).map(line));
}

function containers({ runtime }: Report, now: number): Lines {
  if (!runtime || runtime.state === "unchecked") return [];
  if (runtime.state === "matches") return ["as the cached pods say"];
  if (runtime.state !== "differs") return [`unknown: ${runtime.detail}`];
  const differences = (runtime.differences ?? []).map(({ message, since }) => `${message} (for ${age(since, now)})`);
  return ["differ from the cached pods", ...atMost(MAX_LINES.other, differences)];
}

function collector({ collector }: Report, now: number): Lines {
  if (!collector) return [];
  const { address, state, since, through, detail } = collector;
  const how = state === "reporting" ? `reporting to ${address}` : `${state} from ${address}`;
  return [`${how}${through ? ` through ${through}` : ""} for ${age(since, now)}`, state !== "reporting" && detail];
}

/** Problems with the same hint are grouped, and the hint is printed once. */
function problemSection(title: string, problems: (PublicProblem & { pod?: string })[]): string {
  const groups = new Map<string, string[]>();
  for (const { code, pod, message, cure } of problems) {
    groups.set(cure, [...(groups.get(cure) ?? []), `[${code}] ${pod ? `pod ${pod}: ` : ""}${message}`]);
  }
  const lines = [...groups].flatMap(([cure, all]) => [...atMost(MAX_LINES.other, all), `  cure: ${cure}`]);
  return lines.length === 0 ? "" : `${title}\n${lines.map((line) => `  ${safeText(line)}\n`).join("")}`;
}

function atMost(max: number, lines: string[]): string[] {
  return lines.length <= max + 1 ? lines : [...lines.slice(0, max), `and ${lines.length - max} more; see --json`];
}
