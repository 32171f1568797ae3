/** Small components and formatters that the views share. */
import { now } from "./api.js";
import { el, set } from "./dom.js";
import { link } from "./route.js";

/** @type {Record<string, string>} */
const TONES = {
  online: "good",
  ready: "good",
  matches: "good",
  up: "good",
  yes: "good",
  no: "warn",
  relayed: "warn",
  old: "warn",
  offline: "bad",
  down: "bad",
  "no-quorum": "bad",
  "at-risk": "bad",
  "not-ready": "bad",
  differs: "bad",
  unknown: "unknown",
};

/** @param {string} state */
export const toneOf = (state) => (Object.hasOwn(TONES, state) ? TONES[state] : "plain");

/** @param {string} state */
export const chip = (state) => el(`span.chip.${toneOf(state)}`, state.replace("-", " "));

/** @param {string} text */
export const quiet = (text) => el("span.quiet", text);

/** @param {string} text */
export const nothing = (text) => el("p.nothing", text);

/** @param {number} amount */
export const figure = (amount) => amount.toLocaleString("en");

/**
 * @param {number} amount
 * @param {string} noun
 */
export const count = (amount, noun) => `${figure(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7_200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3_600)} h` : `${Math.round(seconds / 86_400)} days`;
}

/** @param {string} time */
export const age = (time) => duration(now() - Date.parse(time));

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power > 0 && amount < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {[state: string, amount: number][]} shares */
export function bar(shares) {
  const present = shares.filter(([, amount]) => amount > 0);
  const label = present.map(([state, amount]) => `${amount} ${state}`).join(", ");
  const segments = present.map(([state, amount]) => set(el(`i.${toneOf(state)}`), { style: `flex-grow: ${amount}` }));
  return set(el("div.bar", segments), { role: "img", "aria-label": label, title: label });
}

/** @param {number} percent */
export function meter(percent) {
  const fill = set(el(percent >= 90 ? "i.bad" : "i"), { style: `width: ${Math.min(100, percent)}%` });
  return el("span.meter", el("span", fill), `${percent}%`);
}

/**
 * Shows how much of a list is left out, with a link to more.
 * @param {number} shown
 * @param {number} total
 * @param {string} list The list's name in the route.
 * @param {import("./route.js").Route} route
 */
export function more(shown, total, list, route) {
  if (shown >= total) return false;
  const hint = route.all === list ? "Narrow it down by pool or label." : link("a", { all: list }, "Show more");
  return el("p.more", `${figure(shown)} of ${figure(total)}. `, hint);
}

/**
 * The active filters. Each is a link that removes it.
 * @param {import("./route.js").Route} route
 */
export function filters({ pool, labels }) {
  const links = [
    pool !== undefined && link("a.filter", { pool: undefined }, pool ? `Pool ${pool}` : "No pool"),
    !!labels && link("a.filter", { labels: undefined }, labels),
  ];
  return links.some(Boolean) && el("nav.filters", links);
}
