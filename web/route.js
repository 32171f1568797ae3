/** The route is the page's whole navigation state. It lives in the URL's fragment, so every view has a link. */
import { el, set } from "./dom.js";

const KEYS = /** @type {const} */ (["node", "workload", "pool", "labels", "by", "only", "range", "all"]);

/** @typedef {Partial<Record<(typeof KEYS)[number], string>>} Route */

/** @returns {Route} */
export function currentRoute() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(KEYS.flatMap((key) => (given.has(key) ? [[key, given.get(key)]] : [])));
}

/** @param {Route} changes */
export function hrefWith(changes) {
  const entries = Object.entries({ ...currentRoute(), ...changes }).filter(([, value]) => value !== undefined);
  return `#${new URLSearchParams(entries)}`;
}

/**
 * @param {string} kind
 * @param {Route} changes
 * @param {Parameters<typeof el>[1][]} children
 */
export function link(kind, changes, ...children) {
  return set(el(kind, ...children), { href: hrefWith(changes) });
}

/** @param {string} node */
export const nodeLink = (node) => link("a.name", { node }, node);

/**
 * The route's filters as the API's selectors.
 * @param {Route} route
 * @param {(string | undefined)[]} fields
 */
export function selectionOf({ pool, labels = "" }, ...fields) {
  const ofPool = pool !== undefined && `pool=${pool.replace(/[\\,=]/g, "\\$&")}`;
  return { labelSelector: labels, fieldSelector: [ofPool, ...fields].filter(Boolean).join(",") };
}
