/** The fleet at a glance. */
import { call } from "./api.js";
import { el, section, set, table } from "./dom.js";
import { age, bar, chip, count, figure, filters, meter, more, nothing, quiet } from "./parts.js";
import { link, nodeLink, selectionOf } from "./place.js";
import { timeline } from "./timeline.js";
import { rolloutBar, rolloutLegend } from "./workload.js";

/** @typedef {import("./place.js").Place} Place */
/** @typedef {import("../src/fleet-api/responses.js").GroupList} GroupList */
/** @typedef {import("../src/fleet-api/responses.js").NodeList} NodeList */
/** @typedef {GroupList["all"]} Group */

const USUAL = { groups: 18, workloads: 8, nodes: 25 };
const MOST = 500;
/** Up to this many, a group's bar has a piece for each node. */
const MOST_PIECES = 24;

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

/** @param {Place} place */
export async function overview(place) {
  const selection = selectionOf(place);
  /** @type {[GroupList, HTMLElement, HTMLElement, HTMLElement]} */
  const [groups, rollouts, outages, nodes] = await Promise.all([
    call(place.by ? `labels/${encodeURIComponent(place.by)}` : "pools", selection),
    workloads(place),
    timeline(place, selection),
    nodeList(place),
  ]);
  if (groups.all.nodes === 0) {
    const isAll = !selection.labelSelector && !selection.fieldSelector;
    const why = isAll ? "No node has reported yet. Start a hub with --collector-addr." : "No node matches.";
    return [filters(place), el("section.card", nothing(why))];
  }
  const tiles = TILES.map(([title, only, tone, amountOf]) => {
    const amount = amountOf(groups.all);
    const tile = link(`a.tile.${amount > 0 ? tone : "zero"}`, { only }, el("b", figure(amount)), title);
    return set(tile, { "aria-current": only !== undefined && only === place.only && "true" });
  });
  const sums = [groupCards(place, groups.items), el("div.pair", rollouts, outages)];
  return [filters(place), el("nav.tiles", tiles), ...(place.only ? [nodes, ...sums] : [...sums, nodes])];
}

/**
 * @param {Place} place
 * @param {Group[]} groups
 */
function groupCards(place, groups) {
  /** @param {Group} it */
  const trouble = (it) => (2 * (it.unknown + it.offline) + it.relayed + it.rebootAtRisk + it.differing) / it.nodes;
  const cards = groups
    .toSorted((a, b) => trouble(b) - trouble(a))
    .slice(0, place.all === "groups" ? MOST : USUAL.groups)
    .map((group) => groupCard(place, group));
  const title = place.by ? `By ${place.by}` : "Pools";
  return section(title, "worst first", el("div.groups", cards), more(cards.length, groups.length, "groups", place));
}

/**
 * @param {Place} place
 * @param {Group} group
 */
function groupCard({ by, labels }, { name, nodes, online, relayed, offline, unknown, rebootAtRisk, differing, pods }) {
  const states = Object.entries({ online, relayed, offline, unknown });
  const troubles = Object.entries({ unknown, offline, relayed, "at risk": rebootAtRisk, differing })
    .filter(([, amount]) => amount > 0)
    .map(([what, amount]) => `${figure(amount)} ${what}`);
  const term = name ? `${by}=${name}` : `!${by}`;
  const terms = labels?.split(",").includes(term) ? [labels] : [labels, term];
  const pieces = nodes > MOST_PIECES ? states : states.flatMap(([state, amount]) => Array(amount).fill([state, 1]));
  return link(
    "a.group",
    by ? { labels: terms.filter(Boolean).join(",") } : { pool: name },
    el("div.heading", el("b", name || "(none)"), quiet(count(nodes, "node"))),
    set(bar(pieces), { title: "", "aria-label": `${online} of ${nodes} online` }),
    troubles.length > 0
      ? el(troubles.length === 1 && relayed > 0 ? "span.trouble.warn" : "span.trouble.bad", troubles.join(", "))
      : quiet("all online"),
    quiet(
      pods.unknown > 0 && pods.unknown === pods.total
        ? `${count(pods.total, "pod")} unknown`
        : `${figure(pods.ready)} of ${count(pods.total, "pod")} ready`,
    ),
  );
}

/** @param {Place} place */
async function workloads(place) {
  /** @type {import("../src/fleet-api/responses.js").WorkloadList} */
  const { items } = await call("workloads", selectionOf(place));
  const rows = items
    .toSorted((a, b) => a.ready / a.pods - b.ready / b.pods)
    .slice(0, place.all === "workloads" ? MOST : USUAL.workloads)
    .map((it) => el("div.rollout", link("a.name", { workload: it.name }, it.name), quiet(it.summary), rolloutBar(it)));
  const content = rows.length > 0 ? [...rows, rolloutLegend()] : nothing("No pod has an owner.");
  return section("Workloads", "least ready first", content, more(rows.length, items.length, "workloads", place));
}

/** Those that need attention come first. @param {Place} place */
async function nodeList(place) {
  const limit = place.all === "nodes" ? MOST : USUAL.nodes;
  /** @type {NodeList[]} */
  const lists = await Promise.all(
    ["attention=true", "attention=false"].map((field) =>
      call("nodes", { ...selectionOf(place, place.only, field), summary: "true", limit: String(limit) }),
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
    place.only ? link("a.filter", { only: undefined }, place.only) : "those that need attention first",
    rows.length > 0 ? table(headings, rows) : nothing("No node matches."),
    more(rows.length, total, "nodes", place),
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
