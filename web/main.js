/** Renders the current route, and renders it again whenever the collector reports a change. */
import { ApiError, call, hasToken, useToken, watch } from "./api.js";
import { el, update } from "./dom.js";
import { nodeView } from "./node.js";
import { overview } from "./overview.js";
import { nothing } from "./parts.js";
import { currentRoute, hrefWith, link } from "./route.js";
import { workloadView } from "./workload.js";

/** Renders are spaced out, because a large fleet changes all the time and each makes the collector compute totals. */
const PAUSE = { minMs: 500, maxMs: 5_000, timesRenderTime: 10 };
const RETRY_MS = 2_000;

/** @param {string} selector */
const find = (selector) => /** @type {HTMLFormElement} */ (document.querySelector(selector));
const [main, connection, notice] = [find("main"), find("#connection"), find("#notice")];
const [search, signIn] = [find("#search"), find("#sign-in")];

let [latestRender, isWatching, isDue, isBusy] = [0, false, false, false];

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {string} text */
function showNotice(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

/** Dims the page while it is disconnected, so that stale data never looks current. @param {boolean} isLive */
function showConnection(isLive) {
  if (!isLive && main.classList.contains("lost")) return;
  const since = new Date().toLocaleTimeString();
  connection.textContent = isLive ? "Live" : `Not connected since ${since}`;
  connection.className = `chip ${isLive ? "good" : "bad"}`;
  main.classList.toggle("lost", !isLive);
}

/** @param {unknown} error */
function showFailure(error) {
  showConnection(false);
  if (!(error instanceof ApiError) || error.code !== 401) return;
  if (hasToken()) showNotice("The collector does not accept that token.");
  signIn.hidden = false;
  main.replaceChildren();
}

/** @param {import("./route.js").Route} route */
async function contentOf(route) {
  try {
    if (route.node) return await nodeView(route, route.node);
    return await (route.workload ? workloadView(route, route.workload) : overview(route));
  } catch (error) {
    if (!(error instanceof ApiError) || ![400, 404].includes(error.code)) throw error;
    const home = link("a.back", Object.fromEntries(Object.keys(route).map((key) => [key, undefined])), "Fleet");
    return [el("div.title", home), el("section.card", nothing(error.message))];
  }
}

async function render() {
  const thisRender = ++latestRender;
  try {
    const content = await contentOf(currentRoute());
    if (thisRender !== latestRender) return;
    update(main, el("main", content));
    if (!signIn.hidden) showNotice("");
    signIn.hidden = true;
    if (isWatching) showConnection(true);
  } catch (error) {
    showFailure(error);
  }
}

async function renderSoon() {
  isDue = true;
  if (isBusy) return;
  isBusy = true;
  while (isDue && !document.hidden) {
    isDue = false;
    const began = performance.now();
    await render();
    await sleep(Math.min(PAUSE.maxMs, Math.max(PAUSE.minMs, (performance.now() - began) * PAUSE.timesRenderTime)));
  }
  isBusy = false;
}

function showRoute() {
  const { labels = "", by = "" } = currentRoute();
  [search.labels.value, search.by.value] = [labels, by];
  showNotice("");
  void render();
}

/** @param {HTMLButtonElement} button */
async function act(button) {
  const [{ node = "" }, { action }] = [currentRoute(), button.dataset];
  const path = `nodes/${encodeURIComponent(node)}`;
  if (action === "retire" && !confirm(`Forget ${node} and its history?`)) return;
  try {
    showNotice(action === "retire" ? "" : `Asking ${node}…`);
    await (action === "retire" ? call(path, {}, "DELETE") : call(`${path}/${action}`, {}, "POST"));
    if (action === "retire") location.hash = hrefWith({ node: undefined });
    else showNotice(`${node} answered at ${new Date().toLocaleTimeString()}.`);
    await render();
  } catch (error) {
    showNotice(`That failed: ${error instanceof Error ? error.message : error}.`);
  }
}

addEventListener("hashchange", ({ oldURL }) => {
  const before = new URLSearchParams(new URL(oldURL).hash.slice(1));
  const { node = null, workload = null } = currentRoute();
  if (before.get("node") !== node || before.get("workload") !== workload) scrollTo(0, 0);
  showRoute();
});
document.addEventListener("visibilitychange", renderSoon);
main.addEventListener("click", ({ target }) => target instanceof HTMLButtonElement && act(target));
search.addEventListener("submit", (event) => {
  event.preventDefault();
  const [labels, by] = [search.labels.value.trim() || undefined, search.by.value.trim() || undefined];
  location.hash = hrefWith({ labels, by, node: undefined });
});
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(signIn.token.value.trim());
  signIn.reset();
  void render();
});

showRoute();
for (;;) {
  const failure = await watch(() => {
    isWatching = true;
    void renderSoon();
  }).catch((error) => error);
  isWatching = false;
  showFailure(failure);
  await sleep(RETRY_MS);
}
