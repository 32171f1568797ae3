/** Every role of one build, with every feature on: a controller, a collector, and a pool of two hubs. */
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { controllerToken } from "../controller/rig.js";
import { startPool } from "../coordinator/pool.js";
import { relayFlags } from "../coordinator/relay-support.js";
import { AS_KUBELET, podsOf } from "../hub/kubelet-requests.js";
import {
  Client,
  type ControlPlane,
  configMap,
  endpointSlice,
  freePort,
  PROTOBUF,
  pod,
  scratchDir,
  service,
  until,
  writeKubeconfig,
} from "../lab/index.js";
import type { Build } from "./build.js";

export const POOL = "shop";
export const [LEADER, FOLLOWER] = ["till-1", "till-2"];
export const POOLED_READS = ["/api/v1/services", "/apis/discovery.k8s.io/v1/endpointslices"].flatMap((path) =>
  [AS_KUBELET, { ...AS_KUBELET, accept: PROTOBUF }].map((headers) => ({
    method: "GET",
    path: `${path}?resourceVersion=0`,
    headers,
  })),
);

export type Deployment = Awaited<ReturnType<typeof deploy>>;

export async function deploy(build: Build, cp: ControlPlane) {
  await cp.admin.applyFile(join(build.root, "deploy/hub-rbac.yaml"));
  const kubeconfig = writeKubeconfig({ url: cp.url, ca: cp.ca.cert, token: await controllerToken(cp) });
  const controllerPort = await freePort();
  const controller = await build.start("controller", `--kubeconfig=${kubeconfig}`, `--serve-port=${controllerPort}`);
  const collectorDir = scratchDir("collector");
  const collector = await build.startCollector(cp.ca, collectorDir);

  const keyFile = join(scratchDir("key"), "key");
  writeFileSync(keyFile, `${randomBytes(32).toString("base64")}\n`);
  const features = [`--collector-addr=${collector.address}`, `--cache-key-file=${keyFile}`];
  // A key that means nothing gives the status a problem to show.
  await cp.admin.create(configMap("yurt-hub-cfg", { unknown: "" }, { namespace: "kube-system" }));
  const pool = await startPool(cp, { name: POOL, size: 0, args: async () => [...(await relayFlags(cp)), ...features] });
  for (const nodeName of [LEADER, FOLLOWER]) {
    const meta = { labels: { region: "north" }, annotations: { "node.beta.openyurt.io/autonomy": "true" } };
    const { hub } = await pool.add({ command: build.main, nodeName, ...meta });
    await pool.leader();
    // The pull policy gives the hub a problem to report.
    const manifest = pod(`${nodeName}-app`, { nodeName, container: { imagePullPolicy: "Always" } });
    const owner = { apiVersion: "apps/v1", kind: "DaemonSet", name: "app", uid: "1", controller: true };
    await cp.admin.create({ ...manifest, metadata: { ...manifest.metadata, ownerReferences: [owner] } });
    await hub.watch(podsOf(nodeName), { headers: AS_KUBELET });
    await until(() => hub.metric("edgehub_autonomy_problems", { code: "image-pull-always" }));
    await until(async () => (await hub.status()).problems.length > 0, "a problem in the status");
  }

  const [, { hub: follower }] = pool.sites;
  const watches = [];
  for (const { path, headers } of POOLED_READS) watches.push(await follower.watch(path, { headers }));
  // These come as events, so the pool has a log beside each base.
  await cp.admin.create(service("till"));
  await cp.admin.create(endpointSlice("till", "till", [{ addresses: ["10.1.0.7"] }]));
  for (const watch of watches) await watch.waitFor((event) => (event.object?.metadata.name ?? event).includes("till"));
  for (const name of [LEADER, FOLLOWER])
    await until(async () => (await collector.http.request("GET", `/v1/nodes/${name}`)).text.includes("pull-always"));

  return {
    pool,
    collector: { ...collector, rootDir: collectorDir },
    controller: new Client({ url: `http://127.0.0.1:${controllerPort}` }),
    stop: () => Promise.all([pool.stop(), controller.kill(), collector.daemon.kill()]),
  };
}
