/** A client of the collector's HTTP API. Paths are relative, so the page also works behind a proxy's prefix. */

const TOKEN_KEY = "edgehub-token";
/** This is longer than the collector waits for a node, and longer than two bookmark intervals of a watch. */
const IDLE_TIMEOUT_MS = 35_000;

export class ApiError extends Error {
  /** @param {{code: number, message: string}} body */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** @param {string} token */
export const useToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);
export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** How far the collector's clock is ahead of this one. */
let skewMs = 0;
export const now = () => Date.now() + skewMs;

/**
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {RequestInit} options
 */
async function open(path, query, options) {
  /** @type {Record<string, string>} */
  const headers = hasToken() ? { authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` } : {};
  const response = await fetch(`v1/${path}?${new URLSearchParams(query)}`, { ...options, headers });
  if (!response.ok) throw new ApiError(await response.json());
  const skew = Date.parse(response.headers.get("date") ?? "") - Date.now();
  // The Date header has whole seconds, so a small skew is ignored.
  skewMs = Math.abs(skew) > 2_000 ? skew : 0;
  return response;
}

/**
 * @template Body
 * @param {string} path
 * @param {Record<string, string>} query
 * @returns {Promise<Body>}
 */
export async function call(path, query = {}, method = "GET") {
  return (await open(path, query, { method, signal: AbortSignal.timeout(IDLE_TIMEOUT_MS) })).json();
}

/**
 * Calls `changed` when the watch opens, and whenever data arrives, until the watch ends.
 * @param {() => void} changed
 */
export async function watch(changed) {
  /** @type {{version: string}} */
  const { version } = await call("nodes", { limit: "1", summary: "true" });
  const idle = new AbortController();
  const startTimer = () => setTimeout(() => idle.abort(), IDLE_TIMEOUT_MS);
  let timer = startTimer();
  try {
    const { body } = await open("nodes", { watch: "true", summary: "true", version }, { signal: idle.signal });
    const reader = body?.getReader();
    do {
      clearTimeout(timer);
      timer = startTimer();
      changed();
    } while (reader && !(await reader.read()).done);
  } finally {
    clearTimeout(timer);
  }
}
