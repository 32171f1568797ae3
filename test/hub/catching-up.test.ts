/** On a bad link, work makes progress and is kept. What cannot catch up says so. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { configMap, freePort, namespace, pod, until } from "../lab/index.js";
import { AS_KUBELET, names, podsOf } from "./kubelet-requests.js";
import { useCloud } from "./setup.js";

const cloud = useCloud();

/** Random data, which gzip shrinks only to these bytes. */
const filled = (name, space, bytes) =>
  configMap(name, { v: randomBytes(bytes).toString("base64") }, { namespace: space });

async function spaceWith(space: string, count: number, bytes: number): Promise<string> {
  await cloud.cp.admin.create(namespace(space));
  for (let index = 0; index < count; index++) await cloud.cp.admin.create(filled(`map-${index}`, space, bytes));
  return `/api/v1/namespaces/${space}/configmaps`;
}

async function watchFromNow(client, path) {
  const { resourceVersion } = (await client.request("GET", path)).json.metadata;
  return client.watch(`${path}?resourceVersion=${resourceVersion}`);
}

const problemsOf = async (hub) => (await hub.status()).problems.map(({ code }) => code);

test("a relist that is larger than any connection lasts reaches its watchers, for under twice its size", async () => {
  const { cp } = cloud;
  const [large, grown] = [await spaceWith("large", 40, 40_000), await spaceWith("grown", 1, 10)];
  const sites = [await cloud.mightySite(), await cloud.mightySite()];
  const watches = [await watchFromNow(sites[0].hub, large), await watchFromNow(sites[1].hub, grown)];
  for (const site of sites) await site.goOffline();
  for (let index = 1; index < 40; index++) await cp.admin.create(filled(`map-${index}`, "grown", 40_000));
  for (const space of ["large", "grown"]) await cp.admin.create(configMap("news", {}, { namespace: space }));
  await cp.admin.create(configMap("later"));
  await cp.compactHistory();
  for (const [index, { link }] of sites.entries()) {
    link.resetCounters();
    const restored = link.restore();
    link.slow({ bytesPerSecond: 1_000_000 });
    link.dropConnectionsAfter(700_000);
    await restored;
    await watches[index].waitFor(({ object }) => object.metadata.name === "news");
    expect(link.bytesDown).toBeLessThan(2 * 1_600_000);
  }
});

test("a first list that the link cuts short is fetched in pages, and kept", async () => {
  const path = await spaceWith("first", 30, 40_000);
  const { hub, link, goOffline } = await cloud.mightySite();
  link.slow({ bytesPerSecond: 2_000_000 });
  link.dropConnectionsAfter(500_000);
  expect(names(await hub.request("GET", `${path}?limit=500&resourceVersion=0`))).toHaveLength(30);
  await goOffline();
  expect(names(await hub.request("GET", path))).toHaveLength(30);
});

test("a list that outlasts its client's patience is finished all the same", async () => {
  const path = await spaceWith("slow", 1, 10);
  const { hub, link, goOffline } = await cloud.mightySite();
  await hub.request("GET", path);
  for (let index = 1; index < 10; index++) await cloud.cp.admin.create(filled(`map-${index}`, "slow", 40_000));
  link.slow({ bytesPerSecond: 50_000 });
  const before = await hub.metric("edgehub_cache_objects");
  const stale = await hub.request("GET", `${path}?timeout=6s`);
  expect([names(stale).length, stale.headers.warning]).toEqual([1, expect.stringContaining("from its cache")]);
  await until(async () => (await hub.metric("edgehub_cache_objects")) === before + 9, "the list to be kept");
  await goOffline();
  expect(names(await hub.request("GET", path))).toHaveLength(10);
});

test("an event that no connection can carry arrives by a compressed list, or else is a 410 and a problem", async () => {
  const { cp } = cloud;
  const path = await spaceWith("huge", 1, 10);
  const { hub, link } = await cloud.mightySite();
  const watch = await watchFromNow(hub, path);
  link.slow({ bytesPerSecond: 2_000_000 });
  link.dropConnectionsAfter(300_000);
  await cp.admin.create(configMap("shrinks", { v: "x".repeat(900_000) }, { namespace: "huge" }));
  await watch.waitFor(({ object }) => object.metadata.name === "shrinks");

  await cp.admin.create(filled("too-large", "huge", 600_000));
  await until(() => watch.ended, "the watch to end", 60_000);
  expect(watch.changes.at(-1)).toBe("ERROR 410");
  expect(await problemsOf(hub)).toContain("view-behind");
  const stale = await hub.request("GET", `${path}?resourceVersion=0`);
  expect([names(stale), stale.headers.warning]).toEqual([["map-0", "shrinks"], expect.stringContaining("old")]);

  const again = await hub.watch(`${path}?resourceVersion=${stale.json.metadata.resourceVersion}`);
  await link.restore();
  await until(() => again.changes.some((change) => change.includes("too-large")), "the object", 60_000);
  await until(async () => !(await problemsOf(hub)).includes("view-behind"), "the problem to end");
});

test("a second API server that lags takes no client back in time, and erases nothing", async () => {
  const { cp } = cloud;
  const site = await cloud.site();
  const { nodeName, hub } = site;
  const kubelet = hub.withHeaders(AS_KUBELET);
  const changed = await cp.admin.create(pod("changed", { nodeName }));
  // The server has one connection to etcd for each resource. Its watch of pods is held back, and its reads are not.
  const watchesOfPods = [];
  const relay = createServer((server) => {
    const etcd = connect(cp.etcd.port, "127.0.0.1");
    server.on("data", (request) => request.includes("/registry/pods") && watchesOfPods.push(etcd));
    server.pipe(etcd).on("data", (answer) => server.write(answer));
    for (const socket of [server, etcd]) socket.on("error", () => {});
  }).unref();
  const port = await freePort();
  await once(relay.listen(port, "127.0.0.1"), "listening");
  const second = await cp.addApiServer();
  onTestFinished(() => second.kill());
  await second.kill();
  await second.start(second.args.map((flag) => flag.replace(cp.etcd.url, `http://127.0.0.1:${port}`)));
  for (const socket of watchesOfPods) socket.pause();

  await cp.admin.patch(changed, { metadata: { labels: { state: "new" } } });
  await cp.admin.create(pod("created", { nodeName }));
  expect(names(await kubelet.request("GET", podsOf(nodeName)))).toEqual(["changed", "created"]);
  await site.goOffline();
  site.link.targetPort = second.port;
  await site.goOnline();
  expect((await second.admin.get(`${podsOf(nodeName)}&resourceVersion=0`)).items).toHaveLength(1);

  const one = (name) => kubelet.request("GET", `/api/v1/namespaces/default/pods/${name}?resourceVersion=0`);
  const [list, modified, created] = await Promise.all([
    kubelet.request("GET", `${podsOf(nodeName)}&limit=500&resourceVersion=0`),
    one("changed"),
    one("created"),
  ]);
  expect(names(list)).toEqual(["changed", "created"]);
  expect(modified.json.metadata.labels).toEqual({ state: "new" });
  // Its authorizer does not know yet that the pod is this node's.
  expect(created.status).toBe(403);
  await site.goOffline();
  expect((await one("created")).status).toBe(200);
  expect(names(await kubelet.request("GET", podsOf(nodeName)))).toEqual(["changed", "created"]);
});
