/** Tunnels on a bad link: a real node behind NAT, whose router has one long queue for all connections. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { newSocketPath, startEgressGateway, untilRouted } from "../gateway/egress-rig.js";
import { bootThrough, natNode, runNamePod } from "../kubelet/gateway-nodes.js";
import { type GatewaySite, type LabGateway, startGatewaySite } from "../lab/gateway.js";
import {
  type ControlPlane,
  freePort,
  kubectl,
  type LabNode,
  scratchDir,
  startControlPlane,
  until,
} from "../lab/index.js";

const QUEUE_SECONDS = 30;
/** Kubelet renews four times in this, and allows each renewal all of it. */
const LEASE_SECONDS = 4;
const IDLE_SECONDS = 135;

const socketPath = newSocketPath();
let cp: ControlPlane;
let gateway: LabGateway;
let node: LabNode;

beforeAll(async () => {
  cp = await startControlPlane({ egressSocket: socketPath });
  node = await natNode(cp, { nodeName: "shop", kubeletConfig: { nodeLeaseDurationSeconds: LEASE_SECONDS } });
  ({ gateway } = await startEgressGateway(cp, [socketPath], [node.hostAddress]));
  await bootThrough(gateway, node);
  await untilRouted(gateway, { tunnel: 1 });
  await runNamePod(cp, node);
});
afterAll(async () => {
  await node?.stop();
  await gateway?.stop();
  await cp?.stop();
});

test("a silent link fails kubectl with the time, and the tunnel returns with the link", async () => {
  expect(await kubectl(cp.kubeconfig, ["logs", "shop"])).toMatchObject({ code: 0 });
  await node.link.blackHole();
  const exec = ["exec", "shop", "--", "true"];
  const since = "has not been connected to the gateway since";
  // The first logs request goes into the connection that the API server has kept, so the gateway cannot answer it.
  for (const [args, message] of [
    [exec, since],
    [exec, since],
    [["logs", "shop"], "Error"],
    [["logs", "shop"], since],
  ] as [string[], string][]) {
    const startedAt = Date.now();
    const { code, stderr } = await kubectl(cp.kubeconfig, args);
    console.log(`kubectl ${args[0]} failed after ${Date.now() - startedAt} ms: ${stderr}`);
    expect([code, stderr]).toEqual([1, expect.stringContaining(message)]);
  }
  await node.link.restoreNewConnectionsOnly();
  await until(async () => (await kubectl(cp.kubeconfig, ["logs", "shop"])).stdout === "on shop\n", "logs", 60_000);
});

test.each([
  { kbits: 256, bytes: 1_000_000, websockets: true },
  { kbits: 64, bytes: 250_000, websockets: false },
  // This is more than the buffers of the node's own sockets hold.
  { kbits: 8_000, bytes: 30_000_000, websockets: true },
])("at $kbits kbit/s, kubectl cp in either direction delays no heartbeat past its timeout", async (row) => {
  await node.network.shape(row.kbits * 1000, QUEUE_SECONDS);
  const env = { KUBECTL_REMOTE_COMMAND_WEBSOCKETS: String(row.websockets) };
  const [sent, returned] = ["sent", "returned"].map((name) => join(scratchDir("cp"), name));
  writeFileSync(sent, randomBytes(row.bytes));
  const { since } = (await node.hub.status()).cloud;
  const logsBefore = node.kubelet.logs.length;
  for (const [direction, ...paths] of [
    ["to the pod", sent, "shop:tmp/file"],
    ["from the pod", "shop:tmp/file", returned],
  ]) {
    const leases = await cp.admin.watch("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases");
    const startedAt = Date.now();
    const outcome = await kubectl(cp.kubeconfig, ["cp", ...paths], { env, timeoutMs: 240_000 });
    const ms = Date.now() - startedAt;
    const renewals = leases.events
      .map(({ object }) => Math.max(startedAt, Date.parse(object.spec.renewTime)))
      .concat(Date.now());
    const gap = Math.max(...renewals.slice(1).map((at, index) => at - renewals[index]));
    console.log(`${direction}: ${Math.round((row.bytes * 8) / ms)} kbit/s, heartbeats at most ${gap} ms apart`);
    expect.soft(outcome.code, outcome.stderr).toBe(0);
    expect.soft(gap).toBeLessThan(LEASE_SECONDS * 1000);
  }
  expect(node.kubelet.logs.slice(logsBefore)).not.toMatch(/failed to update lease/i);
  expect((await node.hub.status()).cloud).toMatchObject({ state: "online", since });
  expect(readFileSync(returned).equals(readFileSync(sent))).toBe(true);
});

test("an idle tunnel costs the link almost nothing", async () => {
  const kubelet = createServer((socket) => socket.on("error", () => {}));
  const port = await freePort();
  await once(kubelet.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => void kubelet.close());
  const sites: GatewaySite[] = [];
  for (const address of [`127.0.0.1:${port}`, "none"]) {
    const site = await startGatewaySite(cp, gateway, { args: [`--kubelet-addr=${address}`] });
    onTestFinished(() => site.stop());
    sites.push(site);
  }
  await untilRouted(gateway, { tunnel: 2 });
  const asking = request({ socketPath, method: "CONNECT", path: `${sites[0].nodeName}:10250` }).end();
  const [response, tunnel] = await once(asking, "connect");
  onTestFinished(() => void tunnel.destroy());
  expect(response.statusCode).toBe(200);

  // These are periods of measurement. The first lets the start's traffic end.
  await sleep(20_000);
  for (const { gatewayLink } of sites) gatewayLink.resetCounters();
  await sleep(IDLE_SECONDS * 1000);
  const [idle, without] = sites.map(({ gatewayLink }) => gatewayLink.bytes);
  console.log(`In ${IDLE_SECONDS} s: ${idle} bytes with an idle tunnel, ${without} with no connection for tunnels`);
  expect((await sites[0].hub.status()).tunnel).toEqual({ state: "connected", open: 1 });
  expect((idle - without) / IDLE_SECONDS).toBeLessThan(6);
});
