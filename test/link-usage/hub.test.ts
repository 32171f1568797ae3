import { expect, onTestFinished, test } from "vitest";
import { startPool } from "../coordinator/pool.js";
import { relayFlags } from "../coordinator/relay-support.js";
import { startCollector } from "../fleet/collector.js";
import { useCloud } from "../hub/setup.js";
import { type Hub, runEdgehub, startGateway, startGatewaySite, startLink, until } from "../lab/index.js";

const cloud = useCloud();

/** With the month before, so that a month's end during the test changes nothing. */
async function counted(hub: Hub): Promise<number> {
  const { sent, received, previous } = (await hub.status()).linkUsage;
  return sent + received + (previous ? previous.sent + previous.received : 0);
}

test("the month's bytes are those of the link, the collector's too, and outlast a restart", async () => {
  const collector = await startCollector(cloud.cp.ca);
  const toCollector = await startLink(collector.grpcPort);
  onTestFinished(async () => void (await Promise.all([collector.daemon.kill(), toCollector.stop()])));
  const site = await cloud.site({ args: [`--collector-addr=${toCollector.host}:${toCollector.port}`] });
  const { hub, link } = site;
  await until(async () => (await hub.status()).collector.state === "reporting");
  await hub.request("GET", "/openapi/v2");
  const error = async () => Math.abs((await counted(hub)) - link.bytes - toCollector.bytes);
  await expect.poll(error, { timeout: 30_000 }).toBeLessThan(toCollector.bytes / 4);

  await toCollector.cut();
  await site.goOffline();
  const before = await counted(hub);
  expect(await hub.stop()).toBe(0);
  await hub.restart();
  expect(await counted(hub)).toBeGreaterThanOrEqual(before);
  expect(await counted(hub)).toBeLessThan(1.1 * before);
  const { stdout } = await runEdgehub(["status", `--serve-port=${hub.ports.serve}`]);
  expect(stdout).toMatch(/^This month +[\d.]+ \w+: .* in, .* out, since \d{4}-.*\n +a projection needs an hour/m);
  expect(await hub.metrics()).toMatch(/^edgehub_link_month_bytes\{direction="received"\} \d+$/m);
});

test("the way through a gateway counts too", async () => {
  const gateway = await startGateway(cloud.cp);
  onTestFinished(() => gateway.stop());
  const { hub, link, gatewayLink, stop } = await startGatewaySite(cloud.cp, gateway);
  onTestFinished(stop);
  await hub.request("GET", "/openapi/v2");
  // The last bytes of a connection that the hub has closed may be counted at one end only.
  const error = async () => Math.abs((await counted(hub)) / (link.bytes + gatewayLink.bytes) - 1);
  await expect.poll(error, { timeout: 30_000 }).toBeLessThan(0.05);
});

test("what a leader relays counts on the leader, and not on the follower", async () => {
  const pool = await startPool(cloud.cp, { size: 2, args: () => relayFlags(cloud.cp) });
  onTestFinished(() => pool.stop());
  const [leader, follower] = pool.sites;
  await follower.link.cut();
  await follower.hub.waitForLink("relayed");
  const before = await Promise.all([leader.hub, follower.hub].map(counted));
  const { text } = await follower.hub.request("GET", "/openapi/v2");
  expect(text.length).toBeGreaterThan(1_000_000);
  expect((await counted(leader.hub)) - before[0]).toBeGreaterThan(100_000);
  expect((await counted(follower.hub)) - before[1]).toBeLessThan(20_000);
});
