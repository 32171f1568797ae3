/** What is no death, and what a death outlasts, in a site of two. */
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import {
  ALL,
  followEndpoints,
  listedPods,
  readyIn,
  type SiteOfTwo,
  soon,
  startSiteOfTwo,
  WITHOUT_FAR,
} from "../dead-peers/site-of-two.js";
import { EDGEHUB, type Json, until } from "../lab/index.js";

/** Twice the rounds that make a peer dead. */
const ROUNDS = 10;

let site: SiteOfTwo;
const cleanups: (() => unknown)[] = [];
beforeAll(async () => {
  site = await startSiteOfTwo(cleanups);
});
afterAll(async () => {
  for (const cleanup of cleanups.reverse()) await cleanup();
});

const stateOfFar = async () => (await site.status()).peers[0]?.state;
const deaths = () => site.near.hubService.logs.match(/a peer is dead/g) ?? [];

/** Adds a rule for the probes that `near` sends to `far`, until the test ends. Returns how many it has matched. */
async function firewall(chain: "INPUT" | "FORWARD", action: string): Promise<() => Promise<number>> {
  const { near, far } = site;
  const rule = [chain, "-s", near.address, "-p", "tcp", "--syn", "-j", action];
  expect((await far.run("iptables", ["-I", ...rule])).code).toBe(0);
  onTestFinished(async () => void (await far.run("iptables", ["-D", ...rule])));
  return async () => Number((await far.run("iptables", ["-nvxL", chain, "1"])).stdout.trim().split(" ")[0]);
}

async function afterMoreRounds(probes: () => Promise<number>, perRound = 1): Promise<void> {
  await soon(probes).toBeGreaterThanOrEqual((await probes()) + ROUNDS * perRound);
}

test("a hub probes in a drill, and not online", async () => {
  const { near } = site;
  const probes = await firewall("INPUT", "ACCEPT");
  expect([(await site.status()).probing, await probes()]).toEqual([false, 0]);
  await near.run(process.execPath, [EDGEHUB, "drill", `--serve-port=${near.hub.ports.serve}`, "--for=10s"]);
  expect(await probes()).toBeGreaterThan(5);
  await soon(site.status).toEqual({ probing: false, peers: [], keptServices: [] });
  expect(deaths()).toEqual([]);
});

test("a peer whose hub is down, with etcd down too, is alive; also to a hub that was frozen", async () => {
  const { near, far, seen, waysToEtcd } = site;
  const probes = await firewall("INPUT", "ACCEPT");
  await site.goOffline();
  await far.hubService.kill();
  for (const way of waysToEtcd) await way.cut();
  await afterMoreRounds(probes);
  near.hubService.signal("SIGSTOP");
  // The pause is the fault.
  await near.run("sleep", [String(ROUNDS)]);
  near.hubService.signal("SIGCONT");
  await afterMoreRounds(probes);
  expect([deaths(), seen.pods()]).toEqual([[], ALL]);
  far.hubService.start();
});

test("a peer that drops every probe is alive while its pods answer", async () => {
  await firewall("INPUT", "DROP");
  await afterMoreRounds(await firewall("FORWARD", "ACCEPT"));
  expect([deaths(), site.seen.pods()]).toEqual([[], ALL]);
});

test("a peer that has never answered, but stays in etcd, is named and keeps its endpoints", async () => {
  const { near, far, waysToEtcd } = site;
  for (const way of waysToEtcd) await way.restore();
  await soon(async () => (await far.hub.status()).pool.members).toBe(2);
  await near.hubService.stop();
  await firewall("INPUT", "DROP");
  await firewall("FORWARD", "DROP");
  near.hubService.start();
  await soon(stateOfFar).toBe("unprobed");
  const { problems } = await near.hub.status();
  expect(problems).toContainEqual(
    expect.objectContaining({ code: "peer-unprobed", cure: expect.stringMatching(/10269/) }),
  );
  expect([deaths(), await listedPods(near)]).toEqual([[], ALL]);
});

test("a hub that boots with no cloud and no etcd finds its peer dead, and still knows that after a restart", async () => {
  const { near, far, waysToEtcd } = site;
  await soon(stateOfFar).toBe("alive");
  for (const way of waysToEtcd) await way.cut();
  await near.shutDown();
  await far.powerCut();
  await near.powerOn();
  await soon(() => listedPods(near)).toEqual(WITHOUT_FAR);

  await near.hubService.stop();
  near.hubService.start();
  expect(await until(() => listedPods(near), "the first answer")).toEqual(WITHOUT_FAR);
});

test("when the link returns, a dead peer stays out until the cloud has noticed, and the probes end", async () => {
  const { cp, near, far, waysToEtcd } = site;
  for (const way of waysToEtcd) await way.restore();
  // As after a short outage, the cloud still has the dead node's pods ready.
  await near.link.restore();
  await far.link.restore();
  await far.powerOn();
  await far.waitUntilReady();
  const seen = await followEndpoints(near);
  const inCloud = async () => readyIn(await cp.admin.get("/api/v1/namespaces/default/endpoints/web")).length;
  await soon(async () => [await inCloud(), seen.pods(), await site.status()]).toMatchObject([
    2,
    ALL,
    { probing: false },
  ]);
  await site.goOffline();
  await far.powerCut();
  await soon(seen.pods, 15_000).toEqual(WITHOUT_FAR);
  seen.forget();
  await near.link.restore();
  await near.hub.waitForLink("online");
  expect(await inCloud()).toBe(2);

  await soon(site.status, 70_000).toEqual({ probing: false, peers: [], keptServices: [] });
  const web = async () => (await near.hub.request("GET", "/api/v1/namespaces/default/endpoints/web")).json;
  expect((await web()).subsets).toMatchObject([{ notReadyAddresses: [{ nodeName: "far" }] }]);
  const isServed = (object: Json) => readyIn(object).some(([name]) => name === "web-far");
  expect(seen.sent().filter(isServed)).toEqual([]);
});
