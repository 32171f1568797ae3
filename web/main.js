/** Draws the place in the address, and draws it again whenever the collector has news. */
import { call, hasToken, Refused, useToken, watch } from "./api.js";
import { el, update } from "./dom.js";
import { nodeView } from "./node.js";
import { overview } from "./overview.js";
import { nothing } from "./parts.js";
import { addressWith, currentPlace, link } from "./place.js";
import { workloadView } from "./workload.js";

/** A large fleet changes all the time, and each drawing costs the collector its roll-ups. */
const GAP = { leastMs: 500, mostMs: 5_000, timesTheDrawing: 10 };
const RETRY_MS = 2_000;

/** @param {string} selector */
const find = (selector) => /** @type {HTMLFormElement} */ (document.querySelector(selector));
const [main, connection, notice] = [find("main"), find("#connection"), find("#notice")];
const [search, signIn] = [find("#search"), find("#sign-in")];

let [drawings, isWatching, isDue, isBusy] = [0, false, false, false];

/** @param {number} ms */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {string} text */
function tell(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

/** What is on the page must never pass for current when it may not be. @param {boolean} isLive */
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
  if (!(error instanceof Refused) || error.code !== 401) return;
  if (hasToken()) tell("The collector does not accept that token.");
  signIn.hidden = false;
  main.replaceChildren();
}

/** @param {import("./place.js").Place} place */
async function contentOf(place) {
  try {
    if (place.node) return await nodeView(place, place.node);
    return await (place.workload ? workloadView(place, place.workload) : overview(place));
  } catch (error) {
    if (!(error instanceof Refused) || ![400, 404].includes(error.code)) throw error;
    const home = link("a.back", Object.fromEntries(Object.keys(place).map((key) => [key, undefined])), "Fleet");
    return [el("div.title", home), el("section.card", nothing(error.message))];
  }
}

async function draw() {
  const drawing = ++drawings;
  try {
    const content = await contentOf(currentPlace());
    if (drawing !== drawings) return;
    update(main, el("main", content));
    if (!signIn.hidden) tell("");
    signIn.hidden = true;
    if (isWatching) showConnection(true);
  } catch (error) {
    showFailure(error);
  }
}

async function drawSoon() {
  isDue = true;
  if (isBusy) return;
  isBusy = true;
  while (isDue && !document.hidden) {
    isDue = false;
    const began = performance.now();
    await draw();
    await pause(Math.min(GAP.mostMs, Math.max(GAP.leastMs, (performance.now() - began) * GAP.timesTheDrawing)));
  }
  isBusy = false;
}

function arrive() {
  const { labels = "", by = "" } = currentPlace();
  [search.labels.value, search.by.value] = [labels, by];
  tell("");
  void draw();
}

/** @param {HTMLButtonElement} button */
async function act(button) {
  const [{ node = "" }, { action }] = [currentPlace(), button.dataset];
  const path = `nodes/${encodeURIComponent(node)}`;
  if (action === "retire" && !confirm(`Forget ${node} and its history?`)) return;
  try {
    tell(action === "retire" ? "" : `Asking ${node}…`);
    await (action === "retire" ? call(path, {}, "DELETE") : call(`${path}/${action}`, {}, "POST"));
    if (action === "retire") location.hash = addressWith({ node: undefined });
    else tell(`${node} answered at ${new Date().toLocaleTimeString()}.`);
    await draw();
  } catch (error) {
    tell(`That failed: ${error instanceof Error ? error.message : error}.`);
  }
}

addEventListener("hashchange", ({ oldURL }) => {
  const before = new URLSearchParams(new URL(oldURL).hash.slice(1));
  const { node = null, workload = null } = currentPlace();
  if (before.get("node") !== node || before.get("workload") !== workload) scrollTo(0, 0);
  arrive();
});
document.addEventListener("visibilitychange", drawSoon);
main.addEventListener("click", ({ target }) => target instanceof HTMLButtonElement && act(target));
search.addEventListener("submit", (event) => {
  event.preventDefault();
  const [labels, by] = [search.labels.value.trim() || undefined, search.by.value.trim() || undefined];
  location.hash = addressWith({ labels, by, node: undefined });
});
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(signIn.token.value.trim());
  signIn.reset();
  void draw();
});

arrive();
for (;;) {
  const failure = await watch(() => {
    isWatching = true;
    void drawSoon();
  }).catch((error) => error);
  isWatching = false;
  showFailure(failure);
  await pause(RETRY_MS);
}
