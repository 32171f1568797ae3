/** Certificates and reports on links that are slow or break. The tests mostly wait, so they run together. */
import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { startCollector } from "../fleet/collector.js";
import { pod, startLink, until } from "../lab/index.js";
import { postToken, problem, useSigningCloud } from "./setup.js";
import { approvePending, bootstrapToken, requestsOf } from "./signing.js";

const cloud = useSigningCloud("1h");

test.concurrent("a token that the server rejects does not displace a request that waits for approval", async (context) => {
  const { cp } = cloud;
  const flags = [...cloud.joinFlags(await bootstrapToken(cp)), "--hub-cert-organizations=shops"];
  const { hub } = await cloud.edge(context, "waits", flags);
  const { message } = await problem(hub, "client-certificate-pending");
  await postToken(hub, "nosuch.0123456789abcdef");
  await hub.restart();
  expect((await problem(hub, "client-certificate-pending")).message).toBe(message);
  expect(await requestsOf(cp, "waits", "client")).toHaveLength(1);
  await approvePending(cp, "waits");
  await hub.waitForLink("online");
});

test.concurrent("a snapshot that takes longer than the time limits of both ends reaches the collector", {
  timeout: 300_000,
}, async (context) => {
  const { cp } = cloud;
  const collector = await startCollector(cp.ca);
  const uplink = await startLink(collector.grpcPort);
  context.onTestFinished(async () => void (await Promise.all([collector.daemon.kill(), uplink.stop()])));
  await uplink.cut();
  const { hub } = await cloud.edge(context, "narrow", [`--collector-addr=127.0.0.1:${uplink.port}`], true);
  for (let i = 0; i < 100; i++) await cp.admin.create(pod(randomBytes(110).toString("hex"), { nodeName: "narrow" }));
  await uplink.restore();
  await collector.untilNode("narrow", ({ pods }) => pods.length === 100);
  await uplink.cut();
  await until(async () => (await hub.status()).collector.state === "disconnected");

  const bytes = await hub.metric("edgehub_collector_bytes_total");
  await uplink.restore();
  uplink.slow({ bytesPerSecond: Math.round(bytes / 50) });
  await until(async () => (await hub.status()).collector.state === "reporting", "a whole snapshot", 200_000);
  expect((await collector.get("/v1/nodes/narrow")).pods).toHaveLength(100);
});

test.concurrent("a node joins, gets a serving certificate and reports at a round trip of 3.5 s", {
  timeout: 300_000,
}, async (context) => {
  const { cp } = cloud;
  const collector = await startCollector(cp.ca);
  const uplink = await startLink(collector.grpcPort);
  context.onTestFinished(async () => void (await Promise.all([collector.daemon.kill(), uplink.stop()])));
  const flags = [...cloud.joinFlags("nosuch.0123456789abcdef"), `--collector-addr=127.0.0.1:${uplink.port}`];
  const { hub, link } = await cloud.edge(context, "far", flags);
  for (const each of [link, uplink]) each.slow({ delayMs: 1750 });
  await postToken(hub, await bootstrapToken(cp));
  await hub.waitForLink("online", 200_000);
  await problem(hub, "serving-certificate-pending", 60_000);
  await collector.untilNode("far", ({ state }) => state === "online", 60_000);
});
