import { afterAll, beforeAll, expect, test } from "vitest";
import { poolFlags, startPool } from "../coordinator/pool.js";
import { HUB_RBAC } from "../filters/rig.js";
import {
  type ControlPlane,
  type LabNode,
  pod,
  service,
  startControlPlane,
  startNode,
  until,
  waitUntilReported,
  waitUntilRunning,
} from "../lab/index.js";
import { addKubeProxy, servingFlags } from "./kube-proxy.js";

const SERVERS = ["web-a", "web-b"];
const PODS = [...SERVERS, "client"];
const OFF = "--enable-service-overlay=false";
const SLICES = "/apis/discovery.k8s.io/v1/endpointslices";
const OF_WEB = `${SLICES}?labelSelector=kubernetes.io/service-name%3Dweb`;
const ENDPOINTS = "/api/v1/namespaces/default/endpoints/web";

let cp: ControlPlane;
let node: LabNode;
let site: Awaited<ReturnType<typeof startPool>>;
let kubeProxy: Awaited<ReturnType<typeof addKubeProxy>>;
let clusterIp: string;

const soon = <Value>(read: () => Value) => expect.poll(read, { timeout: 120_000, interval: 200 });

/** It serves its name, and is ready once it is told to be. It starts unready at every boot. */
function server(name: string) {
  return pod(name, {
    nodeName: node.nodeName,
    labels: { app: "web" },
    script: `mkdir -p /www; echo ${name} > /www/index.html; exec httpd -f -p 80 -h /www`,
    container: {
      readinessProbe: {
        httpGet: { path: "/ready", port: 80 },
        periodSeconds: 1,
        timeoutSeconds: 10,
        failureThreshold: 1,
      },
    },
  });
}

async function inPod(name: string, script: string): Promise<string> {
  const { code, stdout, stderr } = await node.runInPod(name, script);
  if (code !== 0) throw new Error(`${name}: ${script}: ${stderr}`);
  return stdout.trim();
}

const makeReady = (name: string) => until(async () => (await inPod(name, "touch /www/ready")) === "");
const addressOf = async (name: string) => /inet ([\d.]+)/.exec(await inPod(name, "ip -4 addr show eth0"))[1];
const targetsOf = async (names: string[]) => (await Promise.all(names.map(addressOf))).map((ip) => `${ip}:80`).sort();
/** One line: the name of the server that answered, or "failed". */
const fetchOnce = (seconds: number) => `timeout ${seconds} wget -q -O - http://${clusterIp}/ || echo failed`;
const answersTo = async (requests: number, seconds = 10) =>
  new Set((await inPod("client", `for i in $(seq ${requests}); do ${fetchOnce(seconds)}; done`)).split("\n"));
const endpointsIn = (slices) => slices.flatMap(({ endpoints }) => endpoints ?? []);

async function rebootOffline(): Promise<void> {
  await node.link.cut();
  await node.reboot();
  await waitUntilRunning(node, PODS);
}

beforeAll(async () => {
  cp = await startControlPlane({ controllerManager: ["--node-monitor-grace-period=25s"] });
  await cp.admin.applyFile(HUB_RBAC);
  site = await startPool(cp, { size: 0 });
  node = await startNode(cp, { hubArgs: await servingFlags(cp) });
  kubeProxy = await addKubeProxy(cp, node);
  clusterIp = (await cp.admin.create(service("web", { spec: { selector: { app: "web" } } }))).spec.clusterIP;
  for (const name of SERVERS) await cp.admin.create(server(name));
  await cp.admin.create(pod("client", { nodeName: node.nodeName }));
  await waitUntilRunning(node, PODS);
  for (const name of SERVERS) await makeReady(name);
  await until(async () => (await kubeProxy.endpointsOf("web")).length === 2, "kube-proxy's rules", 120_000);
  await waitUntilReported(cp, node);
  for (const path of [SLICES, "/api/v1/endpoints"]) expect((await node.hub.request("GET", path)).status).toBe(200);
});
afterAll(async () => {
  await node?.stop();
  await site?.stop();
  await cp?.stop();
});

test("F04: after an offline reboot, a Service works within 5 s of its pod being ready at a new address", async () => {
  expect(await answersTo(30)).toEqual(new Set(SERVERS));
  const before = await targetsOf(SERVERS);
  await rebootOffline();
  expect((await targetsOf(SERVERS)).filter((target) => before.includes(target))).toEqual([]);
  await until(async () => (await node.run("iptables-save")).stdout.includes("default/web has no endpoints"));

  await makeReady("web-a");
  const readyAt = performance.now();
  await until(async () => (await answersTo(1, 1)).has("web-a"), "the page");
  const tookMs = performance.now() - readyAt;
  console.log(`The page came ${Math.round(tookMs)} ms after the server was ready.`);
  expect(tookMs).toBeLessThan(5_000);
  expect(await kubeProxy.endpointsOf("web")).toEqual(await targetsOf(["web-a"]));
});

test("a replica that fails its readiness probe offline gets no requests until it passes again", async () => {
  await makeReady("web-b");
  await soon(() => kubeProxy.endpointsOf("web")).toEqual(await targetsOf(SERVERS));
  expect(await answersTo(30)).toEqual(new Set(SERVERS));

  await inPod("web-a", "rm /www/ready");
  await soon(() => kubeProxy.endpointsOf("web")).toEqual(await targetsOf(["web-b"]));
  expect(await answersTo(30)).toEqual(new Set(["web-b"]));

  await makeReady("web-a");
  await soon(() => kubeProxy.endpointsOf("web")).toEqual(await targetsOf(SERVERS));
  expect(await answersTo(30)).toEqual(new Set(SERVERS));
  expect((await node.hub.status()).cloud.state).toBe("offline");
});

test("no request fails while the link returns, and the hub ends up serving what the cloud has", async () => {
  // The hardest case: the cloud has given the node up, and its first news is that the old addresses are not ready.
  const readinessInCloud = async () =>
    endpointsIn((await cp.admin.get(OF_WEB)).items).map(({ conditions }) => conditions.ready);
  await soon(readinessInCloud).toEqual([false, false]);
  const targets = await targetsOf(SERVERS);
  const watch = await node.hub.watch(OF_WEB);
  expect(await node.hub.metric("edgehub_overlaid_pods")).toBe(2);
  const stream = inPod("client", `until [ -e /stop ]; do ${fetchOnce(10)}; usleep 20000; done`);

  await node.link.restore();
  await node.waitUntilReady();
  await soon(readinessInCloud).toEqual([true, true]);
  const inCloud = (await cp.admin.get(OF_WEB)).items;
  await watch.waitFor(({ object }) => object.metadata.resourceVersion === inCloud[0].metadata.resourceVersion);
  await soon(async () => (await node.hub.status()).overlay.pods).toEqual([]);
  // Once this shows in the firewall, kube-proxy has acted on all that came before.
  await cp.admin.create(service("marker", { spec: { selector: { app: "web" } } }));
  await soon(() => kubeProxy.endpointsOf("marker")).toEqual(targets);
  await inPod("client", "touch /stop");

  const answers = (await stream).split("\n");
  console.log(`${answers.length} requests crossed the link's return.`);
  expect(new Set(answers)).toEqual(new Set(SERVERS));
  for (const { object } of watch.events) {
    const ready = object.endpoints.filter(({ conditions }) => conditions.ready);
    expect(ready.map(({ addresses }) => `${addresses}:80`).sort()).toEqual(targets);
  }
  expect((await node.hub.request("GET", OF_WEB)).json.items).toEqual((await cp.admin.get(OF_WEB)).items);
  expect((await node.hub.request("GET", ENDPOINTS)).json).toEqual(await cp.admin.get(ENDPOINTS));
});

test("in a pool with no link to the cloud, a pod's new address reaches another member's watcher", async () => {
  const peer = await site.add();
  const etcd = await node.reach(Number(new URL(site.etcd.url).port));
  const alone = node.hubService.args;
  const watch = await peer.hub.watch(OF_WEB);
  const seenByPeer = () =>
    watch.events
      .at(-1)
      ?.object.endpoints.filter(({ conditions }) => conditions.ready)
      .map(({ addresses }) => `${addresses}:80`)
      .sort();
  const before = await targetsOf(SERVERS);
  await soon(seenByPeer).toEqual(before);
  await peer.goOffline();

  node.hubService.args = [...alone, ...poolFlags(site.name, `http://${etcd.host}:${etcd.port}`)];
  await rebootOffline();
  node.hubService.args = alone;
  for (const name of SERVERS) await makeReady(name);
  const after = await targetsOf(SERVERS);
  expect(after).not.toEqual(before);
  await soon(seenByPeer).toEqual(after);
  expect(await peer.hub.metric("edgehub_overlaid_pods", { origin: "pool" })).toBe(2);
  for (const { hub } of [node, peer]) expect((await hub.status()).cloud.state).toBe("offline");
});

test("F04: with the overlay off, the same reboot leaves the Service dead", async () => {
  const stale = endpointsIn((await cp.admin.get(OF_WEB)).items).map(({ addresses }) => `${addresses}:80`);
  node.hubService.args = [...node.hubService.args, OFF];
  await rebootOffline();
  const patches = () => node.kubelet.logs.match(/Failed to update status.*web-a.*/g)?.length ?? 0;
  for (const name of SERVERS) await makeReady(name);
  // One patch says that it is ready, and the next is kubelet's retry.
  const sent = patches();
  await soon(patches).toBeGreaterThan(sent + 1);

  await soon(() => kubeProxy.endpointsOf("web")).toEqual(stale.sort());
  expect(await inPod("client", `wget -q -O - http://${await addressOf("web-a")}/`)).toBe("web-a");
  expect(await answersTo(3, 2)).toEqual(new Set(["failed"]));
  expect((await node.hub.status()).overlay).toEqual({ enabled: false, pods: [] });
});
