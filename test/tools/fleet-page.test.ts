/** The collector's page in Chromium. With FLEET_SCREENSHOTS=DIR it leaves pictures there; the manual's is fleet.png. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Browser, chromium, type Locator, type Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { type Collector, startCollector } from "../fleet/collector.js";
import { podOf, reportingNode, type SimulatedNode, statusOf } from "../fleet/simulated-node.js";
import { createCa, mustRun, scratchDir, until } from "../lab/index.js";

let browser: Browser;
beforeAll(async () => {
  const executablePath = (await mustRun("sh", ["-c", "command -v chromium || command -v chromium-browser"])).trim();
  browser = await chromium.launch({ executablePath });
});
afterAll(() => browser?.close());

/** Fails the test on a script error, a breach of the page's policy, or a request to anywhere else. */
async function open(args: string[] = []): Promise<{ collector: Collector; page: Page }> {
  const collector = await startCollector(await createCa(), { args });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, locale: "en-GB" });
  const faults: string[] = [];
  page.on("pageerror", ({ message }) => faults.push(message));
  page.on("console", (message) => /Policy|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(collector.url) || faults.push(request.url()));
  onTestFinished(async () => {
    await Promise.all([page.close(), collector.daemon.kill()]);
    expect(faults).toEqual([]);
  });
  await page.goto(collector.url);
  return { collector, page };
}

const shows = (locator: Locator, text: RegExp) =>
  expect.poll(() => locator.innerText(), { timeout: 40_000 }).toMatch(text);
const part = (page: Page, name: string) => page.getByRole("region", { name, exact: true });

async function picture(page: Page, name: string, height?: number): Promise<void> {
  const [dir, { width }] = [process.env.FLEET_SCREENSHOTS, page.viewportSize()];
  if (dir)
    await page.screenshot({
      path: join(dir, `${name}.png`),
      fullPage: true,
      clip: height && { x: 0, y: 0, width, height },
    });
  expect(await page.evaluate("document.documentElement.scrollWidth")).toBe(width);
}

const TOWNS = [
  "bergen",
  "bremen",
  "cork",
  "gdansk",
  "ghent",
  "graz",
  "leeds",
  "lille",
  "malmo",
  "porto",
  "tartu",
  "turin",
];
/** By node: its link's changes, each as hours ago and state. */
const LINKS: Record<string, [number, string][]> = {
  "cork-2": [
    [15, "relayed"],
    [13.5, "online"],
    [2.4, "relayed"],
  ],
  "gdansk-1": [
    [21, "offline"],
    [17, "online"],
  ],
  "gdansk-2": [
    [21, "offline"],
    [17, "online"],
  ],
  "porto-3": [
    [11, "relayed"],
    [9, "offline"],
    [7.5, "online"],
  ],
  "tartu-1": [
    [6, "offline"],
    [5.2, "online"],
  ],
};

async function startShops(collector: Collector): Promise<Map<string, SimulatedNode>> {
  const nodes = new Map<string, SimulatedNode>();
  const startShop = async (town: string, shop: number) => {
    for (let number = 1; number <= 3 + (shop % 3); number++) {
      const name = `${town}-${number}`;
      const changes = [[200, "online"] as const, ...(LINKS[name] ?? [])].map(([hours, state]) => ({
        state,
        since: new Date(Date.now() - hours * 3_600_000).toISOString(),
        cause: state === "offline" ? "stalled" : "",
      }));
      const status = statusOf(town, { cloud: changes.at(-1), history: { changes } });
      status.node.labels = { region: shop % 2 ? "south" : "north", "kubernetes.io/hostname": name };
      Object.assign(status.pool, { role: number === 1 ? "leader" : "follower", leader: `${town}-1` });
      Object.assign(status.resources, {
        cpuPercent: 8 + ((shop * 7 + number * 13) % 50),
        memoryPercent: 30 + ((shop * 11 + number * 5) % 45),
      });
      if (name === "leeds-2") {
        const problem = {
          code: "not-on-disk",
          message: "Secret shop/card-reader is not on disk",
          cure: "check that it exists and that the node may read it",
        };
        status.autonomy = { enabled: true, ready: false, problems: [{ ...problem, warning: false }] };
      }
      const till = podOf("till", shop < 9 ? 2 : 1, { ready: town !== "graz" || number > 2 });
      const agent = podOf("log-agent", 1, { namespace: "ops", owner: "DaemonSet/log-agent" });
      const pods = [till, agent, ...(number === 1 ? [podOf("stock")] : []), ...(number === 3 ? [podOf("camera")] : [])];
      nodes.set(name, await reportingNode(collector, name, status, pods));
    }
  };
  await Promise.all(TOWNS.map(startShop));
  return nodes;
}

test("the page shows a pool's voters, and a site with no uplink leader", async () => {
  const { collector, page } = await open();
  const voters = ["up", "up", "down"].map((state, at) => ({ name: `till-${at + 1}`, address: "", state }));
  const pool = { name: "oslo", role: "follower", leader: "", voters, survivesOneLoss: "no", reason: "till-3 is gone" };
  const node = await reportingNode(collector, "till-1", statusOf("oslo", { pool }), []);
  await shows(page.locator(".group"), /2 of 3 voters, would not survive one loss/);
  await page.goto(`${collector.url}/#node=till-1`);
  await shows(
    part(page, "Status"),
    /oslo, joined, with no uplink leader.*till-3\s+down.*one loss\s+no\s+till-3 is gone/s,
  );
  node.close();
});

test("the page shows pools, rollouts and outages as they change, and leads down to a pod", async () => {
  const { collector, page } = await open();
  await shows(page.locator("main"), /No node has reported yet/);
  const nodes = await startShops(collector);
  await shows(
    page.locator(".tiles"),
    /48\s+Nodes\s+47\s+Online\s+1\s+Relayed\s+0\s+Offline\s+0\s+Unknown\s+1\s+At risk/,
  );
  await page.getByRole("link", { name: "7d" }).focus();

  for (const number of [1, 2, 3]) nodes.get(`bergen-${number}`).close();
  await shows(page.locator(".group").first(), /^bergen.*3 unknown/s);
  await shows(part(page, "Workloads"), /shop\/Deployment\/till\s+75% delivered, 64% ready, 3 unknown/);
  await shows(part(page, "Outages"), /bergen-1.*cork-2.*porto-3/s);
  expect(await page.evaluate("document.activeElement.textContent")).toBe("7d");
  const [track, outage] = await Promise.all(
    [".track", "i"].map((selector) => page.locator(".lane", { hasText: "gdansk-1" }).locator(selector).boundingBox()),
  );
  expect([(outage.x - track.x) / track.width, outage.width / track.width]).toEqual([
    expect.closeTo(3 / 24),
    expect.closeTo(4 / 24),
  ]);
  await page.getByRole("link", { name: "7d" }).blur();
  await picture(page, "fleet", 1_015);

  await page.getByRole("link", { name: "shop/Deployment/till" }).click();
  await shows(part(page, "Pods").locator("tbody tr").first(), /till-.*graz-1.*not ready/s);
  await picture(page, "workload", 800);
  await page.getByRole("link", { name: "graz-1" }).click();
  await shows(part(page, "Pods"), /Owner.*shop\/till-\S+\s+Deployment\/till.*not ready/s);

  await page.goto(`${collector.url}/#only=reboot%3Dat-risk`);
  await shows(part(page, "Nodes").locator("tbody"), /^leeds-2.*card-reader is not on disk\s*$/s);
  await page.getByRole("link", { name: "leeds-2" }).click();
  await page.getByRole("button", { name: "Check readiness" }).click();
  await page.emulateMedia({ colorScheme: "dark" });
  await picture(page, "node");
  const { request } = await until(() => nodes.get("leeds-2").replies.find((reply) => reply.request?.kind === "check"));
  await nodes.get("leeds-2").send({ answers: [request.id], status: { autonomy: { enabled: true, ready: true } } });
  await shows(page.getByRole("alert"), /leeds-2 answered/);
  await shows(part(page, "Status"), /Offline reboot\s+ready/);

  await page.goto(`${collector.url}/#node=bergen-1`);
  await shows(page.locator("main"), /Last seen .*till-.*unknown/s);
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Retire" }).click();
  await shows(page.locator(".tiles"), /^47\s+Nodes/);

  await page.getByLabel("Group by label").fill("region");
  await page.keyboard.press("Enter");
  await part(page, "By region")
    .getByRole("link", { name: /^south/ })
    .click();
  await shows(page.locator(".tiles"), /^24\s+Nodes/);
  await page.setViewportSize({ width: 390, height: 800 });
  await page.emulateMedia({ colorScheme: "light" });
  await picture(page, "phone", 1_400);
  await page.getByLabel("Label selector").fill("region in (");
  await page.keyboard.press("Enter");
  await shows(page.locator("main"), /selector/);
});

test("the page says when it has lost the collector, and carries on when that is back", async () => {
  const { collector, page } = await open();
  await reportingNode(collector, "first");
  await shows(page.locator("body"), /Live.*first/s);
  await collector.daemon.kill();
  await shows(page.locator("#connection"), /Not connected/);
  expect(await page.locator("main.lost").count()).toBe(1);
  await collector.daemon.start();
  await reportingNode(collector, "second");
  await shows(page.locator("body"), /Live.*second/s);
});

test("what a node wrote stays text on every view", async () => {
  const { collector, page } = await open();
  const text = `<img src=x onerror="alert(1)">&amp;'#?,=\\`;
  const problems = [{ code: text, message: `${text}\u202e`, cure: text }];
  const sections = { hub: { version: text, problems, podsKnown: true }, node: { labels: { [text]: text } } };
  await reportingNode(collector, "odd", statusOf(text, sections), [
    podOf("till", 1, { name: text, owner: text, revision: text }),
  ]);
  for (const [selector, next] of [
    [".group", ".filter"],
    [".rollout a", "td a"],
    ["td a", "dl"],
  ]) {
    await page.locator(selector).first().click();
    await page.locator(next).first().waitFor();
    await expect.poll(() => page.locator("main").innerText(), { timeout: 20_000 }).toContain(text);
    expect(await page.locator("main img").count()).toBe(0);
  }
  await shows(part(page, "Problems"), /\\\ufffd/);
});

test("with tokens, the page shows nothing until it is given a good one", async () => {
  const [file, token] = [join(scratchDir(), "tokens"), "r".repeat(32)];
  writeFileSync(file, token);
  const { collector, page } = await open([`--reader-token-file=${file}`]);
  await reportingNode(collector, "guarded");
  const signIn = async (typed: string) => {
    await page.getByLabel("Token").fill(typed);
    await page.keyboard.press("Enter");
  };
  await signIn("wrong");
  await shows(page.getByRole("alert"), /does not accept/);
  expect(await page.content()).not.toContain("guarded");
  await signIn(token);
  await shows(page.locator("body"), /Live.*guarded/s);
});
