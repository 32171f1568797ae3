/** Where the reader is. It is all in the address, so every view can be linked to. */
import { el, set } from "./dom.js";

const KEYS = /** @type {const} */ (["node", "workload", "pool", "labels", "by", "only", "range", "all"]);

/** @typedef {Partial<Record<(typeof KEYS)[number], string>>} Place */

/** @returns {Place} */
export function currentPlace() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(KEYS.flatMap((key) => (given.has(key) ? [[key, given.get(key)]] : [])));
}

/** @param {Place} changes */
export function addressWith(changes) {
  const entries = Object.entries({ ...currentPlace(), ...changes }).filter(([, value]) => value !== undefined);
  return `#${new URLSearchParams(entries)}`;
}

/**
 * @param {string} kind
 * @param {Place} changes
 * @param {Parameters<typeof el>[1][]} children
 */
export function link(kind, changes, ...children) {
  return set(el(kind, ...children), { href: addressWith(changes) });
}

/** @param {string} node */
export const nodeLink = (node) => link("a.name", { node }, node);

/**
 * The place's selectors, for the API.
 * @param {Place} place
 * @param {(string | undefined)[]} fields
 */
export function selectionOf({ pool, labels = "" }, ...fields) {
  const ofPool = pool !== undefined && `pool=${pool.replace(/[\\,=]/g, "\\$&")}`;
  return { labelSelector: labels, fieldSelector: [ofPool, ...fields].filter(Boolean).join(",") };
}
