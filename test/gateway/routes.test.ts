/** The ways by which a hub reaches its gateway. */
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { connect } from "node:net";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { parse, stringify } from "yaml";
import { startPool } from "../coordinator/pool.js";
import { relayFlags } from "../coordinator/relay-support.js";
import { useCloud } from "../hub/setup.js";
import {
  createCa,
  freePort,
  type Hub,
  type LabGateway,
  runEdgehub,
  startGateway,
  startHub,
  until,
  waitForGateway,
} from "../lab/index.js";

const cloud = useCloud({ audit: true });
let gateway: LabGateway;
beforeAll(async () => {
  gateway = await startGateway(cloud.cp, { hosts: ["gateway.test"] });
});
afterAll(() => gateway?.stop());

/** The node as which the gateway sent a read from this hub. Undefined if the read went direct. */
async function impersonatedFor(hub: Hub, nodeName: string): Promise<string | undefined> {
  const { status, headers } = await hub.request("GET", `/api/v1/nodes/${nodeName}`);
  expect([status, headers["x-edgehub-source"]]).toEqual([200, "cloud"]);
  const isIt = ({ auditID, responseStatus }) => auditID === headers["audit-id"] && responseStatus;
  return (await until(() => cloud.cp.auditLog().find(isIt))).impersonatedUser?.username;
}

test("a hub reaches its gateway through an HTTPS proxy, and goes direct if it does not trust the gateway", async () => {
  const { cp } = cloud;
  const { cert, key } = await cp.ca.issue({ commonName: "proxy", hosts: ["127.0.0.1"] });
  const ports = { "gateway.test:10274": gateway.port, [`127.0.0.1:${cp.port}`]: cp.port };
  const proxy = createServer({ cert, key }).on("connect", ({ url }, client) => {
    const server = connect(ports[url], "127.0.0.1").on("error", () => client.destroy());
    client.on("error", () => server.destroy()).write("HTTP/1.1 200 OK\r\n\r\n");
    client.pipe(server).pipe(client);
  });
  const port = await freePort();
  await once(proxy.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  const nodeName = "proxied";
  await cp.admin.apply({ apiVersion: "v1", kind: "Node", metadata: { name: nodeName } });
  const kubeconfig = await cp.nodeKubeconfig(nodeName);
  const config = parse(readFileSync(kubeconfig, "utf8"));
  config.clusters[0].cluster["proxy-url"] = `https://127.0.0.1:${port}`;
  writeFileSync(kubeconfig, stringify(config));
  const other = await createCa();
  const hub = await startHub({
    kubeconfig,
    nodeName,
    args: ["--gateway-addr=gateway.test:10274", `--gateway-ca-file=${other.certFile}`],
  });
  onTestFinished(() => hub.kill());
  await until(async () => (await hub.status()).gateway.cause === "tls", "the gateway to be distrusted");
  await waitForGateway(hub, "direct");
  expect(await impersonatedFor(hub, nodeName)).toBeUndefined();

  writeFileSync(other.certFile, cp.ca.cert);
  await waitForGateway(hub, "in-use", 90_000);
  expect(await impersonatedFor(hub, nodeName)).toBe(`system:node:${nodeName}`);
});

test("a follower whose link is down reaches the gateway through its leader, and the API server when that is gone", async () => {
  const pool = await startPool(cloud.cp, { size: 0, args: () => relayFlags(cloud.cp) });
  onTestFinished(() => pool.stop());
  const leader = await pool.add({ args: [`--gateway-addr=${gateway.address}`] });
  await pool.leader();
  // Nothing listens there, so only the leader's address can lead to the gateway.
  const { hub, link, nodeName } = await pool.add({ args: [`--gateway-addr=127.0.0.1:${await freePort()}`] });
  await pool.leader();
  await waitForGateway(leader.hub, "in-use");
  await link.cut();
  await hub.waitForLink("relayed");
  await waitForGateway(hub, "in-use");
  expect(await impersonatedFor(hub, nodeName)).toBe(`system:node:${nodeName}`);

  await gateway.kill();
  await waitForGateway(leader.hub, "direct");
  await waitForGateway(hub, "direct");
  expect(await impersonatedFor(hub, nodeName)).toBeUndefined();
  expect((await hub.status()).cloud.state).toBe("relayed");
});

test("bad flags get one line with the cause", async () => {
  const stderrOf = async (...args: string[]) => (await runEdgehub(args)).stderr;
  expect(await stderrOf("--gateway-addr=https://gateway")).toMatch(/--gateway-addr cannot be .*a host and a port/);
  expect(await stderrOf("gateway", `--kubeconfig=${cloud.cp.kubeconfig}`)).toMatch(
    /^edgehub: --[\w-]+ is missing.*\n$/,
  );
});
