import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { startPool } from "../coordinator/pool.js";
import { relayFlags } from "../coordinator/relay-support.js";
import { type Collector, startCollector } from "../fleet/collector.js";
import { useCloud } from "../hub/setup.js";
import { type Hub, type LabGateway, startGateway, startLink, until, waitForGateway } from "../lab/index.js";

const cloud = useCloud();
let collector: Collector;
let gateway: LabGateway;
beforeAll(async () => {
  collector = await startCollector(cloud.cp.ca);
  gateway = await startGateway(cloud.cp, { args: [`--collector-addr=127.0.0.1:${collector.grpcPort}`] });
});
afterAll(() => Promise.all([gateway?.stop(), collector?.daemon.kill()]));

const untilReporting = (hub: Hub) => until(async () => (await hub.status()).collector.state === "reporting");

test("with the gateway as their one address, two nodes report as themselves, and again after the collector's restart", async () => {
  const args = [`--gateway-addr=${gateway.address}`, `--collector-addr=${gateway.address}`];
  const sites = await Promise.all([cloud.site({ args }), cloud.site({ args })]);
  for (const { link } of sites) await link.cut();
  for (const { hub, nodeName } of sites) {
    await untilReporting(hub);
    await collector.untilNode(nodeName, Boolean);
  }
  const { hub, nodeName } = sites[0];
  await collector.daemon.kill();
  await until(async () =>
    /the gateway refuses: it cannot reach the collector/.test((await hub.status()).collector.detail),
  );
  expect((await hub.status()).gateway.state).toBe("in-use");
  await collector.daemon.start();
  await untilReporting(hub);
  expect((await collector.http.request("POST", `/v1/nodes/${nodeName}/snapshot`)).status).toBe(200);
});

test("a relayed node reports through its leader and the gateway", async () => {
  const lines = [await startLink(gateway.port), await startLink(gateway.port)];
  const addresses = lines.map(({ port }) => `127.0.0.1:${port}`).values();
  const args = async () => {
    const address = addresses.next().value;
    return [...(await relayFlags(cloud.cp)), `--gateway-addr=${address}`, `--collector-addr=${address}`];
  };
  const pool = await startPool(cloud.cp, { size: 2, args });
  onTestFinished(async () => void (await Promise.all([pool, ...lines].map((each) => each.stop()))));
  const [leader, follower] = pool.sites;
  await Promise.all([follower.link.cut(), lines[1].cut()]);
  await until(async () => (await follower.hub.status()).collector.through === leader.nodeName);
  await collector.untilNode(follower.nodeName, ({ state }) => state === "relayed");
});

test("with the collector's own address, reports take the gateway, and go direct once it is gone", async () => {
  const direct = await startLink(collector.grpcPort);
  onTestFinished(() => direct.stop());
  await direct.cut();
  const { hub } = await cloud.site({
    args: [`--gateway-addr=${gateway.address}`, `--collector-addr=${direct.host}:${direct.port}`],
  });
  await untilReporting(hub);
  await gateway.kill();
  await direct.restore();
  await waitForGateway(hub, "direct");
  await until(() => direct.bytes > 0);
  await untilReporting(hub);
});
