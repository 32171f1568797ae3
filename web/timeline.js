import { call } from "./api.js";
import { el, section, set } from "./dom.js";
import { chip, duration, more, nothing, toneOf } from "./parts.js";
import { link, nodeLink } from "./route.js";

/** @typedef {import("../src/fleet-api/responses.js").OutageList} OutageList */
/** @typedef {OutageList["items"][number]} Outage */

const RANGES = new Map([
  ["1h", 3_600],
  ["6h", 21_600],
  ["24h", 86_400],
  ["7d", 604_800],
]);
const ROWS = { default: 8, max: 200 };
const TICKS = 4;

/**
 * One row for each node that has had an outage.
 * @param {import("./route.js").Route} route
 * @param {Record<string, string>} selection
 */
export async function timeline(route, selection) {
  const range = route.range && RANGES.has(route.range) ? route.range : "24h";
  const seconds = RANGES.get(range) ?? 0;
  /** @type {OutageList} */
  const { items, now } = await call("outages", { ...selection, seconds: String(seconds) });
  const [end, length] = [Date.parse(now), seconds * 1000];
  const ranges = [...RANGES.keys()].map((name) =>
    set(link("a.tab", { range: name }, name), { "aria-current": name === range && "true" }),
  );
  if (items.length === 0) return section("Outages", ranges, nothing(`None in the last ${range}.`));

  /** @type {Map<string, Outage[]>} */
  const byNode = new Map();
  for (const outage of items) byNode.set(outage.node, [...(byNode.get(outage.node) ?? []), outage]);
  const rows = [...byNode].slice(0, route.all === "outages" ? ROWS.max : ROWS.default).map(([node, outages]) => {
    // An outage that the node reported is drawn over a period in which it was only silent.
    const layered = outages.toSorted((a, b) => Number(b.state === "unknown") - Number(a.state === "unknown"));
    return el(
      "div.lane",
      nodeLink(node),
      el(
        "div.track",
        layered.map((outage) => span(outage, end, length)),
      ),
    );
  });
  const ticks = Array.from({ length: TICKS + 1 }, (_, at) =>
    el("span", at === TICKS ? "now" : clock(end - length + (at * length) / TICKS, seconds)),
  );
  const legend = el("p.legend", ["offline", "relayed", "unknown"].map(chip));
  const axis = el("div.lane", el("span"), el("div.axis", ticks));
  return section("Outages", ranges, rows, axis, legend, more(rows.length, byNode.size, "outages", route));
}

/**
 * @param {Outage} outage
 * @param {number} end
 * @param {number} length
 */
function span({ state, cause, from, until }, end, length) {
  const [start, stop] = [Date.parse(from), until ? Date.parse(until) : end];
  /** @param {number} ms */
  const share = (ms) => `${Math.min(100, Math.max(0, (100 * ms) / length)).toFixed(1)}%`;
  const lasted = until ? `for ${duration(stop - start)}` : "and still";
  const title = `${state}${cause && ` (${cause})`} from ${new Date(start).toLocaleString()} ${lasted}`;
  const style = `right: ${share(end - stop)}; width: ${share(stop - Math.max(start, end - length))}`;
  return set(el(`i.${toneOf(state)}`), { style, title, role: "img", "aria-label": title });
}

/**
 * @param {number} time
 * @param {number} rangeSeconds
 */
function clock(time, rangeSeconds) {
  const weekday = rangeSeconds > 86_400 ? "short" : undefined;
  return new Date(time).toLocaleString([], { weekday, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}
