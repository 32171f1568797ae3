/** Real kubectl reaches real kubelets behind NAT. Each of two API servers has a replica of the gateway beside it. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { connect } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { poolFlags, startPool } from "../coordinator/pool.js";
import { relayFlags } from "../coordinator/relay-support.js";
import { newSocketPath, startEgressGateway, untilRouted } from "../gateway/egress-rig.js";
import type { LabGateway } from "../lab/gateway.js";
import {
  Client,
  type ControlPlane,
  configMap,
  freePort,
  type Json,
  kubectl,
  type LabNode,
  Program,
  scratchDir,
  service,
  startControlPlane,
  tool,
  until,
  writeKubeconfig,
} from "../lab/index.js";
import { bootThrough, natNode, runNamePod } from "./gateway-nodes.js";

let cp: ControlPlane;
let gateway: LabGateway;
let pool: Awaited<ReturnType<typeof startPool>>;
let nodes: LabNode[] = [];
/** One for each API server. */
let kubeconfigs: string[];

beforeAll(async () => {
  const sockets = [newSocketPath(), newSocketPath()];
  cp = await startControlPlane({ egressSocket: sockets[0] });
  const second = cp.addApiServer(sockets[1]);
  nodes = [await natNode(cp, { nodeName: "shop-a" }), await natNode(cp, { nodeName: "shop-b" })];
  const hosts = nodes.map(({ hostAddress }) => hostAddress);
  ({ gateway } = await startEgressGateway(cp, sockets, hosts));

  // The leader of shop-b's pool is a hub with no kubelet.
  const args = async () => [
    ...(await relayFlags(cp, nodes[1].hostAddress)),
    `--gateway-addr=${gateway.address}`,
    "--kubelet-addr=none",
  ];
  pool = await startPool(cp, { size: 1, args });
  const toEtcd = await nodes[1].reach(Number(new URL(pool.etcd.url).port));
  nodes[1].hubService.args.push(...poolFlags(pool.name, `http://${toEtcd.host}:${toEtcd.port}`));

  await Promise.all(nodes.map((node, index) => bootThrough(gateway.replicas[index], node)));
  await untilRouted(gateway, { tunnel: 2 });
  await Promise.all(nodes.map((node) => runNamePod(cp, node)));
  kubeconfigs = [cp.kubeconfig, writeKubeconfig((await second).admin.target)];
});
afterAll(async () => {
  await Promise.all(nodes.map((node) => node.stop()));
  await pool?.stop();
  await gateway?.stop();
  await cp?.stop();
});

/** Starts kubectl, and gives a function that waits for its output. */
async function startKubectl(kubeconfig: string, args: string[]) {
  const flags = ["--kubeconfig", kubeconfig, "--cache-dir", scratchDir("kubectl")];
  const program = new Program(await tool("kubectl"), [...flags, ...args]);
  onTestFinished(() => program.kill());
  return (text: string) => program.waitUntil(() => program.stdout.includes(text), 30_000);
}

async function expectKubectlToWork(kubeconfig: string, node: LabNode): Promise<void> {
  const name = node.nodeName;
  const logged = await startKubectl(kubeconfig, ["logs", "-f", name]);
  await logged(`on ${name}`);
  const line = randomBytes(8).toString("hex");
  await node.runInPod(name, `echo ${line} > /proc/1/fd/1`);
  await logged(line);

  const script = "cat /tmp/www/name; tr a-z A-Z; exit 7";
  const outcome = await kubectl(kubeconfig, ["exec", "-i", name, "--", "sh", "-c", script], { input: "quiet\n" });
  expect([outcome.code, outcome.stdout], outcome.stderr).toEqual([7, `${name}\nQUIET\n`]);

  const port = await freePort();
  const forwarded = await startKubectl(kubeconfig, ["port-forward", "--address=127.0.0.1", name, `${port}:8080`]);
  await forwarded("Forwarding");
  expect((await new Client({ url: `http://127.0.0.1:${port}` }).request("GET", "/name")).text).toBe(`${name}\n`);
}

test("both nodes have one address, and their routers let no connection in", async () => {
  for (const { nodeName, address, network } of nodes) {
    const { status } = await cp.admin.get(`/api/v1/nodes/${nodeName}`);
    expect([address, status.addresses[0]]).toEqual([nodes[0].address, { type: "InternalIP", address }]);
    await expect(once(connect(10250, network.publicAddress), "connect")).rejects.toThrow("ECONNREFUSED");
  }
});

test.each([0, 1])("logs -f, exec and port-forward reach both nodes through replica %i", async (index) => {
  await Promise.all(nodes.map((node) => expectKubectlToWork(kubeconfigs[index], node)));
  for (const route of ["tunnel", "peer"]) {
    const labels = { route, result: "ok" };
    expect(await gateway.replicas[index].metric("edgehub_gateway_egress_requests_total", labels)).toBeGreaterThan(0);
  }
});

test("kubectl cp carries 2 MB there and back, through both replicas", async () => {
  const [sent, returned] = ["sent", "returned"].map((name) => join(scratchDir("cp"), name));
  writeFileSync(sent, randomBytes(2_000_000));
  expect(await kubectl(kubeconfigs[0], ["cp", sent, "shop-b:tmp/file"])).toMatchObject({ code: 0 });
  expect(await kubectl(kubeconfigs[1], ["cp", "shop-b:tmp/file", returned])).toMatchObject({ code: 0 });
  expect(readFileSync(returned).equals(readFileSync(sent))).toBe(true);
});

test("the API server calls a webhook through the socket", async () => {
  const serving = await cp.ca.issue({ commonName: "hook", hosts: ["hook.default.svc"] });
  const hook = createServer(serving, async (request, response) => {
    const { apiVersion, kind, request: review } = (await json(request)) as Json;
    const verdict = { uid: review.uid, allowed: false, status: { message: "the webhook says no" } };
    response.setHeader("content-type", "application/json").end(JSON.stringify({ apiVersion, kind, response: verdict }));
  });
  const port = await freePort();
  await once(hook.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => void hook.close());
  await cp.admin.create(service("hook", { spec: { type: "ExternalName", externalName: "localhost" } }));
  const labels = { checked: "true" };
  await cp.admin.create({
    apiVersion: "admissionregistration.k8s.io/v1",
    kind: "ValidatingWebhookConfiguration",
    metadata: { name: "hook" },
    webhooks: [
      {
        name: "hook.lab.invalid",
        admissionReviewVersions: ["v1"],
        sideEffects: "None",
        objectSelector: { matchLabels: labels },
        rules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["configmaps"] }],
        clientConfig: { service: { namespace: "default", name: "hook", port }, caBundle: btoa(cp.ca.cert) },
      },
    ],
  });
  const create = () =>
    cp.admin.request("POST", "/api/v1/namespaces/default/configmaps?dryRun=All", {
      body: configMap("x", {}, { labels }),
    });
  await until(async () => (await create()).text.includes("the webhook says no"), "the webhook's verdict");
  const direct = { route: "direct", result: "ok" };
  expect(await gateway.metric("edgehub_gateway_egress_requests_total", direct)).toBeGreaterThan(0);
});

test("they reach a relayed node, and kubectl says since when the other is not connected", async () => {
  const [lost, relayed] = nodes;
  await until(async () => (await relayed.hub.status()).pool.role === "follower");
  await Promise.all(nodes.map(({ link }) => link.cut()));
  await relayed.hub.waitForLink("relayed");
  await until(async () => (await relayed.hub.status()).tunnel.state === "connected", "a tunnel through the relay");
  await until(async () => (await gateway.metric("edgehub_gateway_tunnel_hubs")) === 1, "the gateway to have one hub");
  await Promise.all(kubeconfigs.map((kubeconfig) => expectKubectlToWork(kubeconfig, relayed)));

  for (const args of [
    ["logs", lost.nodeName],
    ["exec", lost.nodeName, "--", "true"],
  ]) {
    const { code, stderr } = await kubectl(cp.kubeconfig, args);
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/shop-a has not been connected to the gateway since 20\d\d-/),
    ]);
  }
});
