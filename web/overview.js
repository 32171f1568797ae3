/** The home view: totals, groups, rollouts, outages and nodes. */
import { call } from "./api.js";
import { el, section, set, table } from "./dom.js";
import { age, bar, chip, count, figure, filters, meter, more, nothing, quiet } from "./parts.js";
import { link, nodeLink, selectionOf } from "./route.js";
import { timeline } from "./timeline.js";
import { rolloutBar, rolloutLegend } from "./workload.js";

/** @typedef {import("./route.js").Route} Route */
/** @typedef {import("../src/fleet-api/responses.js").GroupList} GroupList */
/** @typedef {import("../src/fleet-api/responses.js").NodeList} NodeList */
/** @typedef {GroupList["all"]} Group */

const DEFAULT_ROWS = { groups: 18, workloads: 8, nodes: 25 };
const MAX_ROWS = 500;
/** Up to this many nodes, a group's bar has one segment for each. */
const MAX_SEGMENTS = 24;

/** @type {[title: string, field: string | undefined, tone: string, amount: (all: Group) => number][]} */
const TILES = [
  ["Nodes", undefined, "plain", (all) => all.nodes],
  ["Online", "state=online", "good", (all) => all.online],
  ["Relayed", "state=relayed", "warn", (all) => all.relayed],
  ["Offline", "state=offline", "bad", (all) => all.offline],
  ["Unknown", "state=unknown", "unknown", (all) => all.unknown],
  ["At risk in a reboot", "reboot=at-risk", "bad", (all) => all.rebootAtRisk],
  ["Runtime differs", "runtime=differs", "bad", (all) => all.differing],
];

/** @param {Route} route */
export async function overview(route) {
  const selection = selectionOf(route);
  /** @type {[GroupList, HTMLElement, HTMLElement, HTMLElement]} */
  const [groups, rollouts, outages, nodes] = await Promise.all([
    call(route.by ? `labels/${encodeURIComponent(route.by)}` : "pools", selection),
    workloads(route),
    timeline(route, selection),
    nodeList(route),
  ]);
  if (groups.all.nodes === 0) {
    const isAll = !selection.labelSelector && !selection.fieldSelector;
    const why = isAll ? "No node has reported yet. Start a hub with --collector-addr." : "No node matches.";
    return [filters(route), el("section.card", nothing(why))];
  }
  const tiles = TILES.map(([title, only, tone, amountOf]) => {
    const amount = amountOf(groups.all);
    const tile = link(`a.tile.${amount > 0 ? tone : "zero"}`, { only }, el("b", figure(amount)), title);
    return set(tile, { "aria-current": only !== undefined && only === route.only && "true" });
  });
  const totals = [groupCards(route, groups.items), el("div.pair", rollouts, outages)];
  return [filters(route), el("nav.tiles", tiles), ...(route.only ? [nodes, ...totals] : [...totals, nodes])];
}

/**
 * @param {Route} route
 * @param {Group[]} groups
 */
function groupCards(route, groups) {
  /** @param {Group} it */
  const severity = (it) => (2 * (it.unknown + it.offline) + it.relayed + it.rebootAtRisk + it.differing) / it.nodes;
  const cards = groups
    .toSorted((a, b) => severity(b) - severity(a))
    .slice(0, route.all === "groups" ? MAX_ROWS : DEFAULT_ROWS.groups)
    .map((group) => groupCard(route, group));
  const title = route.by ? `By ${route.by}` : "Pools";
  return section(title, "worst first", el("div.groups", cards), more(cards.length, groups.length, "groups", route));
}

/**
 * @param {Route} route
 * @param {Group} group
 */
function groupCard({ by, labels }, group) {
  const { name, nodes, online, relayed, offline, unknown, rebootAtRisk, differing, pods } = group;
  const states = Object.entries({ online, relayed, offline, unknown });
  const troubles = Object.entries({ unknown, offline, relayed, "at risk": rebootAtRisk, differing })
    .filter(([, amount]) => amount > 0)
    .map(([what, amount]) => `${figure(amount)} ${what}`);
  const term = name ? `${by}=${name}` : `!${by}`;
  const terms = labels?.split(",").includes(term) ? [labels] : [labels, term];
  const segments = nodes > MAX_SEGMENTS ? states : states.flatMap(([state, amount]) => Array(amount).fill([state, 1]));
  return link(
    "a.group",
    by ? { labels: terms.filter(Boolean).join(",") } : { pool: name },
    el("div.heading", el("b", name || "(none)"), quiet(count(nodes, "node"))),
    set(bar(segments), { title: "", "aria-label": `${online} of ${nodes} online` }),
    troubles.length > 0
      ? el(troubles.length === 1 && relayed > 0 ? "span.trouble.warn" : "span.trouble.bad", troubles.join(", "))
      : quiet("all online"),
    quiet(
      pods.unknown > 0 && pods.unknown === pods.total
        ? `${count(pods.total, "pod")} unknown`
        : `${figure(pods.ready)} of ${count(pods.total, "pod")} ready`,
    ),
    redundancy(group),
  );
}

/** @param {Group} group */
function redundancy({ survivesOneLoss, voters, votersUp, nodes, unknown }) {
  if (!survivesOneLoss) return false;
  const serving = voters > 0 && unknown < nodes ? `${votersUp} of ${count(voters, "voter")}, ` : "";
  if (survivesOneLoss === "no") return el("span.trouble.warn", `${serving}would not survive one loss`);
  return quiet(`${serving}${survivesOneLoss === "yes" ? "survives" : "may not survive"} one loss`);
}

/** @param {Route} route */
async function workloads(route) {
  /** @type {import("../src/fleet-api/responses.js").WorkloadList} */
  const { items } = await call("workloads", selectionOf(route));
  const rows = items
    .toSorted((a, b) => a.ready / a.pods - b.ready / b.pods)
    .slice(0, route.all === "workloads" ? MAX_ROWS : DEFAULT_ROWS.workloads)
    .map((it) => el("div.rollout", link("a.name", { workload: it.name }, it.name), quiet(it.summary), rolloutBar(it)));
  const content = rows.length > 0 ? [...rows, rolloutLegend()] : nothing("No pod has an owner.");
  return section("Workloads", "least ready first", content, more(rows.length, items.length, "workloads", route));
}

/** Nodes that need attention come first. @param {Route} route */
async function nodeList(route) {
  const limit = route.all === "nodes" ? MAX_ROWS : DEFAULT_ROWS.nodes;
  /** @type {NodeList[]} */
  const lists = await Promise.all(
    ["attention=true", "attention=false"].map((field) =>
      call("nodes", { ...selectionOf(route, route.only, field), summary: "true", limit: String(limit) }),
    ),
  );
  const rows = lists
    .flatMap(({ items }) => items)
    .slice(0, limit)
    .map(nodeRow);
  const total = lists.reduce((sum, list) => sum + list.total, 0);
  const headings = ["Node", "Pool", "State", "Reboot", "Pods ready", "CPU", "Memory", "Disk", "Note"];
  return section(
    "Nodes",
    route.only ? link("a.filter", { only: undefined }, route.only) : "those that need attention first",
    rows.length > 0 ? table(headings, rows) : nothing("No node matches."),
    more(rows.length, total, "nodes", route),
  );
}

/** @param {NodeList["items"][number]} node */
function nodeRow({
  name,
  state,
  reboot,
  lastSeen,
  podCounts,
  status: { pool, resources, autonomy, hub, node, runtime },
}) {
  const isSilent = state === "unknown";
  const [note] = [
    ...(isSilent ? [`Last seen ${age(lastSeen)} ago`] : []),
    ...(node.ready && node.ready !== "True" ? ["The Node is not Ready"] : []),
    ...runtime.differences.map(({ message }) => message),
    ...[...autonomy.problems, ...hub.problems].filter(({ warning }) => !warning).map(({ message }) => message),
  ];
  const shares = [resources.cpuPercent, resources.memoryPercent, resources.diskPercent];
  return [
    nodeLink(name),
    pool.name,
    chip(state),
    chip(reboot),
    `${podCounts.unknown > 0 ? "?" : podCounts.ready} of ${podCounts.total}`,
    ...shares.map((share) => (isSilent ? quiet("–") : meter(share))),
    el("span.note", note),
  ];
}
