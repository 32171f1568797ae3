/** The collector's HTTP API. Paths are relative, so the page also works behind a proxy's prefix. */

const TOKEN = "edgehub-token";
/** Longer than the collector waits for a node, and than two of a watch's bookmarks. */
const SILENCE_LIMIT_MS = 35_000;

export class Refused extends Error {
  /** @param {{code: number, message: string}} refusal */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** @param {string} token */
export const useToken = (token) => sessionStorage.setItem(TOKEN, token);
export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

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
  const headers = hasToken() ? { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const response = await fetch(`v1/${path}?${new URLSearchParams(query)}`, { ...options, headers });
  if (!response.ok) throw new Refused(await response.json());
  const skew = Date.parse(response.headers.get("date") ?? "") - Date.now();
  // The header counts in seconds.
  skewMs = Math.abs(skew) > 2_000 ? skew : 0;
  return response;
}

/**
 * @template Answer
 * @param {string} path
 * @param {Record<string, string>} query
 * @returns {Promise<Answer>}
 */
export async function call(path, query = {}, method = "GET") {
  return (await open(path, query, { method, signal: AbortSignal.timeout(SILENCE_LIMIT_MS) })).json();
}

/**
 * Calls `changed` once the watch is open, and whenever the collector speaks, until the watch ends.
 * @param {() => void} changed
 */
export async function watch(changed) {
  /** @type {{version: string}} */
  const { version } = await call("nodes", { limit: "1", summary: "true" });
  const silence = new AbortController();
  const startTimer = () => setTimeout(() => silence.abort(), SILENCE_LIMIT_MS);
  let timer = startTimer();
  try {
    const { body } = await open("nodes", { watch: "true", summary: "true", version }, { signal: silence.signal });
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
