import { randomBytes } from "node:crypto";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { problem, problemCodes } from "../certificates/setup.js";
import { AS_KUBELET, leaseOf, names, podsOf, tokenRequest } from "../hub/kubelet-requests.js";
import { useCloud } from "../hub/setup.js";
import {
  configMap,
  type Json,
  KUBELET_HEADERS,
  node,
  pod,
  scratchDir,
  secret,
  service,
  serviceAccount,
  until,
} from "../lab/index.js";
import { openWebSocket } from "../proxy/api/websocket.js";
import { type Layout, writeFile, YurtHubCache } from "./yurthub-files.js";

const cloud = useCloud();
const INCOMPLETE = "yurthub-import-incomplete";
const importProblems = async (hub) => (await problemCodes(hub)).filter((code) => code.startsWith("yurthub"));
const SERVICES = "/api/v1/services";
const byName = (resource, name) => `/api/v1/namespaces/default/${resource}?fieldSelector=metadata.name%3D${name}`;

/** A node with two pods, on which only YurtHub has run, and whose link is cut. `start()` swaps the hub in. */
async function yurtHubNode(layout: Layout = "current") {
  const { cp } = cloud;
  const kubeletRoot = scratchDir("kubelet");
  const site = await cloud.site();
  const { hub, nodeName } = site;
  await hub.kill();
  await site.link.cut();
  for (const dir of [hub.cacheDir, hub.rootDir]) rmSync(dir, { recursive: true, force: true });

  await cp.admin.apply(serviceAccount("app"));
  await cp.admin.create(configMap(nodeName, { setting: "old" }));
  await cp.admin.create(secret(nodeName, { password: `password-of-${nodeName}` }));
  const spec = { serviceAccountName: "app" };
  const web = pod(`${nodeName}-web`, { nodeName, configMaps: [nodeName], secrets: [nodeName], spec });
  const pods = [await cp.admin.create(web), await cp.admin.create(pod(`${nodeName}-db`, { nodeName }))];
  const metadata = { name: nodeName, namespace: "kube-node-lease" };
  await cp.admin.create({ apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata });
  for (const { metadata } of pods) mkdirSync(join(kubeletRoot, "pods", metadata.uid), { recursive: true });
  const cache = new YurtHubCache(cp, hub.cacheDir, layout);
  await cache.readAsKubelet(nodeName);

  const kubelet = hub.withHeaders(KUBELET_HEADERS);
  return {
    ...site,
    cache,
    pods,
    kubeletRoot,
    kubelet,
    podNames: [`${nodeName}-db`, `${nodeName}-web`],
    read: (path: string) => kubelet.request("GET", path),
    start: (...args: string[]) => hub.restart({ args: [`--kubelet-root-dir=${kubeletRoot}`, ...args] }),
    untilReplaced: () => until(async () => !(await hub.status()).import, "the cloud to replace the import"),
  };
}

describe.each(["current", "legacy"] as const)("a cache in the %s layout", (layout) => {
  test("answers kubelet offline, also after a restart, and is left as it was", async () => {
    const { hub, nodeName, cache, read, kubelet, start, pods, podNames } = await yurtHubNode(layout);
    const before = cache.fingerprint();
    for (const _ of ["import", "restart"]) {
      await start();
      const listed = await read(`${podsOf(nodeName)}&limit=500&resourceVersion=0`);
      expect(listed.json.kind).toBe("PodList");
      expect(listed.json.items.map(({ metadata, spec }) => ({ metadata, spec }))).toEqual(
        [pods[1], pods[0]].map(({ metadata, spec }) => ({ metadata, spec })),
      );
      expect(listed.headers).toMatchObject({ "x-edgehub-source": "cache", warning: expect.stringMatching(/^299/) });
      expect((await read(`/api/v1/namespaces/default/pods/${podNames[0]}`)).json.kind).toBe("Pod");
      expect((await read(`/api/v1/nodes/${nodeName}`)).json.kind).toBe("Node");
      expect((await read(leaseOf(nodeName))).json.metadata.name).toBe(nodeName);
      expect((await read(byName("configmaps", nodeName))).json.items[0].data).toEqual({ setting: "old" });
      expect(names(await read(byName("secrets", nodeName)))).toEqual([nodeName]);
      expect(names(await read(`${SERVICES}?fieldSelector=spec.clusterIP!%3DNone`))).toContain("kubernetes");
      expect((await read("/apis/node.k8s.io/v1/runtimeclasses")).json).toMatchObject({ items: [] });
      expect((await kubelet.request("POST", "/api/v1/nodes", { body: node(nodeName) })).status).toBe(409);
      expect(await importProblems(hub)).toEqual(["yurthub-import-in-use"]);
    }
    expect(hub.logs.match(/imported YurtHub's cache/g)).toHaveLength(1);
    expect(await hub.metric("edgehub_imported_entries")).toBe((await hub.status()).import.entries);
    await hub.stop();
    expect(cache.fingerprint()).toEqual(before);
    expect(cache.layoutOnReturn()).toBe(layout);
    const ours = readdirSync(join(hub.cacheDir, "edgehub"), { recursive: true, encoding: "utf8" });
    expect(ours.filter((path) => /(^|\/)tmp_/.test(path))).toEqual([]);
  });
});

test("what an import cannot know is a 503, and F30: no pod reads from it", async () => {
  const { cp } = cloud;
  const { hub, nodeName, cache, read, start } = await yurtHubNode();
  await cache.read(SERVICES, "kube-proxy");
  await cache.read("/api/v1/endpoints", "kube-proxy");
  await start();
  for (const path of [
    "/api/v1/pods",
    podsOf("another-node"),
    `${podsOf(nodeName)}&resourceVersion=5`,
    "/api/v1/namespaces/default/pods/absent",
    "/api/v1/namespaces/default/configmaps",
    "/api/v1/namespaces/default/configmaps/absent",
    byName("secrets", "absent"),
    "/api/v1/nodes",
    "/api/v1/endpoints",
  ])
    expect([path, (await read(path)).status]).toEqual([path, 503]);
  const asPod = { ...AS_KUBELET, authorization: `Bearer ${await cp.serviceAccountToken("default", "app")}` };
  for (const path of [byName("secrets", nodeName), SERVICES])
    expect((await hub.request("GET", path, { headers: asPod })).status).toBe(503);
});

test("with the link back, watches end with 410, the cloud's state takes over, and the import never returns", async () => {
  const { admin } = cloud.cp;
  const site = await yurtHubNode();
  const { hub, nodeName, read, start, pods, podNames } = site;
  await start();
  const version = (await read(podsOf(nodeName))).json.metadata.resourceVersion;
  const resumed = await site.kubelet.watch(`${podsOf(nodeName)}&resourceVersion=${version}`);
  const streamed = await site.kubelet.watch(
    `${podsOf(nodeName)}&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true`,
  );
  await streamed.waitFor(({ object }) => object.metadata.annotations?.["k8s.io/initial-events-end"]);
  expect(streamed.changes.sort()).toEqual(podNames.map((name) => `ADDED ${name}`));
  await admin.delete(pods[1]);
  await admin.patch(configMap(nodeName), { data: { setting: "new" } });
  expect([resumed.status, resumed.ended, resumed.changes]).toEqual([200, false, []]);

  await site.goOnline();
  await until(() => resumed.ended && streamed.ended);
  expect([resumed.changes, streamed.changes.at(-1)]).toEqual([["ERROR 410"], "ERROR 410"]);
  await site.untilReplaced();
  const late = await site.kubelet.watch(`${podsOf(nodeName)}&resourceVersion=${version}`);
  await until(() => late.ended);
  expect(late.changes).toEqual(["ERROR 410"]);

  await site.goOffline();
  await start();
  const [podList, settings] = [await read(podsOf(nodeName)), await read(byName("configmaps", nodeName))];
  expect(podNames.map((name) => podList.decoded.includes(name))).toEqual([false, true]);
  expect(settings.decoded.toString("latin1")).toMatch(/setting..new/s);

  await hub.kill();
  rmSync(join(hub.cacheDir, "edgehub"), { recursive: true });
  await start();
  expect((await read(podsOf(nodeName))).status).toBe(503);
});

test("after a spell back on YurtHub, its newer cache replaces the hub's own", async () => {
  const site = await yurtHubNode();
  const { hub, nodeName, cache, read, start, podNames } = site;
  await site.link.restore();
  await start();
  await site.untilReplaced();
  await hub.kill();
  await cloud.cp.admin.create(pod(`${nodeName}-zeta`, { nodeName }));
  await cache.readAsKubelet(nodeName);
  await site.link.cut();
  await start();
  expect(names(await read(podsOf(nodeName)))).toEqual([...podNames, `${nodeName}-zeta`]);
});

test("a cache that is older than the hub's own, or another node's, is not imported", async () => {
  const site = await yurtHubNode();
  const { hub, nodeName, cache, read, start } = site;
  const aside = join(scratchDir(), "kubelet");
  renameSync(join(cache.dir, "kubelet"), aside);
  await cloud.cp.admin.delete(site.pods[1]);
  await site.link.restore();
  await start();
  expect((await hub.request("GET", podsOf(nodeName))).json.items).toHaveLength(1);
  await site.goOffline();
  renameSync(aside, join(cache.dir, "kubelet"));
  await start();
  expect((await hub.request("GET", podsOf(nodeName))).json.items).toHaveLength(1);
  expect((await read(byName("secrets", nodeName))).status).toBe(503);

  await hub.kill();
  for (const dir of [join(hub.cacheDir, "edgehub"), hub.rootDir]) rmSync(dir, { recursive: true });
  await hub.restart({ nodeName: "a-clone" });
  expect((await read(byName("secrets", nodeName))).status).toBe(503);
  expect(hub.logs).toContain("another node's");
});

test("an import waits for a start at which the hub can open its own cache", async () => {
  const { hub, nodeName, read, start, podNames } = await yurtHubNode();
  const format = writeFile(join(hub.cacheDir, "edgehub/format"), "999\n");
  await start();
  expect((await read(podsOf(nodeName))).status).toBe(503);
  rmSync(format);
  await start();
  expect(names(await read(podsOf(nodeName)))).toEqual(podNames);
});

test("with a key, the copy of a Secret is encrypted, and YurtHub could still start on the folder", async () => {
  const { hub, nodeName, cache, read, start } = await yurtHubNode();
  await start(`--cache-key-file=${writeFile(join(scratchDir(), "key"), randomBytes(32).toString("base64"))}`);
  const { password } = (await read(byName("secrets", nodeName))).json.items[0].data;
  await hub.kill();
  const files = readdirSync(cache.dir, { recursive: true, withFileTypes: true }).filter((each) => each.isFile());
  const paths = files.map(({ parentPath, name }) => join(parentPath, name));
  expect(paths.filter((path) => readFileSync(path).includes(password))).toEqual([await cache.fileOf(secret(nodeName))]);
  expect(cache.layoutOnReturn()).toBe("current");
});

test("without kubelet's folder the pods are served, and the status says that they are unchecked", async () => {
  const { hub, nodeName, read, start, kubeletRoot, podNames } = await yurtHubNode();
  rmSync(kubeletRoot, { recursive: true });
  await start();
  expect(names(await read(podsOf(nodeName)))).toEqual(podNames);
  expect((await problem(hub, INCOMPLETE)).message).toMatch(/unchecked.*--kubelet-root-dir/);
});

type Harm = (site: Awaited<ReturnType<typeof yurtHubNode>>, file: string) => unknown;

test.each<[string, Harm, RegExp]>([
  ["a torn file", (_, file) => writeFile(file, '{"kind":"Pod","apiVer'), /-web cannot be read/],
  ["a file that kubelet's folder shows to be missing", (_, file) => rmSync(file), /lacks the pod of/],
  ["no file at all", (_, file) => rmSync(dirname(file), { recursive: true }), /would stop them all/],
  [
    "a write that YurtHub noted as failed",
    ({ hub }) => {
      const put = (Key) => JSON.stringify({ Operator: "put", Key, Val: "no space left on device" });
      writeFile(join(hub.rootDir, "autonomy/aof"), `${put("kubelet/pods.v1.core/default/new")}\n{"Oper`);
    },
    /failed to write kubelet\/pods/,
  ],
])("F07: with %s, the pod list is an error and never a shorter list", async (_, harm, gap) => {
  const site = await yurtHubNode();
  const { hub, nodeName, read } = site;
  await harm(site, await site.cache.fileOf(site.pods[0]));
  await site.start();
  expect((await read(podsOf(nodeName))).status).toBe(503);
  expect((await read(byName("secrets", nodeName))).status).toBe(200);
  expect((await problem(hub, INCOMPLETE)).message).toMatch(gap);
  await site.goOnline();
  await site.untilReplaced();
  expect(await importProblems(hub)).toEqual([]);
});

test("what a crash left aside counts, and of two layouts the newer one", async () => {
  const { cp } = cloud;
  const { nodeName, cache, read, start, pods, podNames } = await yurtHubNode("legacy");
  await cp.admin.patch(pods[0], { metadata: { labels: { since: "upgrade" } } });
  await cp.admin.create(service(nodeName));
  const current = new YurtHubCache(cp, cache.dir);
  await current.readAsKubelet(nodeName);
  // In the middle of replacing the list, and of one object's update.
  const folder = current.folderOf("v1", "pods");
  cpSync(folder, join(dirname(folder), "tmp_pods.v1.core"), { recursive: true });
  rmSync(await current.fileOf(pods[1]));
  const file = await current.fileOf(configMap(nodeName));
  renameSync(file, join(dirname(file), `tmp_${nodeName}`));
  writeFile(file, "");

  await start();
  const listed = await read(podsOf(nodeName));
  expect(names(listed)).toEqual(podNames);
  expect(listed.json.items[1].metadata.labels).toEqual({ since: "upgrade" });
  expect(names(await read(byName("configmaps", nodeName)))).toEqual([nodeName]);
  expect(names(await read(SERVICES))).toContain(nodeName);
});

test("F01: a pod gets the real token that is mounted in it, and never one that YurtHub made up", async () => {
  const { cp } = cloud;
  const { hub, nodeName, cache, kubeletRoot, start } = await yurtHubNode();
  const volumes = [{ name: "api", projected: { sources: [{ serviceAccountToken: { path: "token" } }] } }];
  const tokenPath = "/api/v1/namespaces/default/serviceaccounts/app/token";
  const withToken = async (name, tokenFor: (made: Json) => Promise<string> | string) => {
    const made = await cp.admin.create(pod(name, { nodeName, spec: { serviceAccountName: "app", volumes } }));
    await cache.put(made);
    const token = await tokenFor(made);
    writeFile(join(kubeletRoot, "pods", made.metadata.uid, "volumes/kubernetes.io~projected/api/token"), token);
    return () => hub.request("POST", tokenPath, { headers: AS_KUBELET, body: tokenRequest(made) });
  };
  let issued: Json;
  const real = await withToken("real", async (made) => {
    issued = (await cp.admin.create(tokenPath, tokenRequest(made))).status;
    return issued.token;
  });
  const claims = { iss: "openyurt", sub: "system:serviceaccount:default:app", exp: 4e9 };
  const madeUp = await withToken("made-up", () => `e30.${Buffer.from(JSON.stringify(claims)).toString("base64url")}.x`);

  await start();
  expect((await real()).json.status).toEqual(issued);
  expect((await madeUp()).status).toBe(503);
  expect((await problem(hub, INCOMPLETE)).message).toMatch(/no real token is mounted in default\/made-up$/);
  expect(hub.logs).not.toContain(issued.token);
});

test("F06: what is kept off the disk is not imported, and a cloud node imports nothing", async () => {
  const { hub, nodeName, read, start } = await yurtHubNode();
  await start("--working-mode=cloud");
  expect((await read(podsOf(nodeName))).status).toBe(503);
  expect(existsSync(join(hub.cacheDir, "edgehub"))).toBe(false);
  await start("--no-cache-resources=secrets");
  expect((await read(podsOf(nodeName))).status).toBe(200);
  await start();
  expect((await read(byName("secrets", nodeName))).status).toBe(503);
});

test("a watch over WebSocket is answered from the import, and ends with 410 once the cloud is back", async () => {
  const { hub, nodeName, start, goOnline, podNames } = await yurtHubNode();
  await start();
  const watch = await openWebSocket(hub, `${podsOf(nodeName)}&watch=true`, { "user-agent": "kubelet/v1.34.3" });
  await until(() => watch.summary().length === podNames.length);
  await goOnline();
  await until(() => watch.ended);
  expect([watch.summary(), watch.closeCode]).toEqual([[...podNames.map((name) => `ADDED ${name}`), "ERROR 410"], 1000]);
});
