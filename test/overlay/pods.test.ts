import { beforeAll, expect, test } from "vitest";
import { ENCODINGS, eventually, useFilterCloud } from "../filters/rig.js";
import { clusterRoleBinding, serviceAccount } from "../lab/index.js";
import { openWebSocket } from "../proxy/api/websocket.js";
import { move, openShop, readiness } from "./rig.js";

const cloud = useFilterCloud();
beforeAll(() => cloud.applyRbac());

async function arrange() {
  const [site, shop] = await Promise.all([cloud.mightySite(), openShop(cloud.cp)]);
  await shop.addPod("p", site.nodeName, ["10.1.0.5", "fd00:1::5"]);
  await shop.addPod("q", site.nodeName, ["10.1.0.6"]);
  await shop.addPod("new", site.nodeName, []);
  await shop.addPod("far", "elsewhere", ["10.1.0.6"]);
  return { site, shop, kubelet: await shop.kubelet(site) };
}

const AS_CACHED = {
  p: "Running ready 10.1.0.5,fd00:1::5",
  q: "Running ready 10.1.0.6",
  new: "Pending unready ",
  far: "Running ready 10.1.0.6",
};
const P_MOVES = { ...move(["10.1.0.5", "fd00:1::5"], ["10.1.0.9", "fd00:1::9"]), ...readiness(false) };
const P_MOVED = { ...AS_CACHED, p: "Running unready 10.1.0.9,fd00:1::9" };

test("pods show their new addresses, phase and readiness in JSON and protobuf, to everyone but kubelet", async () => {
  const { site, shop, kubelet } = await arrange();
  const readers = ENCODINGS.map((encoding) => shop.podReader(site.hub, encoding));
  const ofKubelet = shop.podReader(site.hub, "protobuf", "kubelet");
  const [kubeletWatch, ...watches] = await Promise.all([ofKubelet, ...readers].map(({ follow }) => follow()));
  await site.hub.request("GET", `${shop.pathOf("new")}/status`);
  await site.goOffline();

  await kubelet.report("p", P_MOVES);
  const hosts = { hostIP: "192.168.1.7", hostIPs: [{ ip: "192.168.1.7" }] };
  await kubelet.report("new", { phase: "Running", ...hosts, ...move([], ["10.1.0.6"]), ...readiness(true) });
  // `q` has lost its address to the new pod. The pod on another node has not.
  const expected = { ...P_MOVED, new: "Running ready 10.1.0.6", q: "Running ready " };
  for (const { objects } of readers) expect(await objects()).toEqual(expected);
  for (const watch of watches) await eventually(() => watch.objects).toEqual(expected);
  for (const path of [shop.pathOf("new"), `${shop.pathOf("new")}/status`])
    expect((await site.hub.request("GET", path)).json.status).toMatchObject({ podIP: "10.1.0.6", ...hosts });
  expect(await ofKubelet.objects()).toEqual(AS_CACHED);
  expect(kubeletWatch.changes).toEqual([]);
});

test("a pod keeps its new address through a kill and the link's return, until the cloud has it", async () => {
  const { site, shop, kubelet } = await arrange();
  const pods = shop.podReader(site.hub, "protobuf");
  const before = await pods.follow();
  await site.goOffline();
  await site.hub.restart();
  await kubelet.report("p", P_MOVES);
  await site.hub.restart();
  const watch = await pods.resume(before);
  await eventually(() => watch.objects).toEqual(P_MOVED);

  await shop.setInCloud("p", { message: "written in the outage" });
  await site.goOnline();
  expect(await pods.objects()).toEqual(P_MOVED);
  expect(await kubelet.report("p", P_MOVES)).toBe(200);
  const inCloud = await cloud.cp.admin.get(shop.pathOf("p"));
  await eventually(() => watch.version).toBeGreaterThanOrEqual(Number(inCloud.metadata.resourceVersion));
  expect((await site.hub.request("GET", shop.pathOf("p"))).json).toEqual(inCloud);
  for (const { name, object } of watch.changes) expect(object).toBe(P_MOVED[name]);
});

test("a WebSocket watch and a Table's objects are overlaid too", async () => {
  const { site, shop, kubelet } = await arrange();
  const path = `/api/v1/namespaces/${shop.name}/pods?fieldSelector=metadata.name%3Dp`;
  const headers = { accept: "application/json;as=Table;g=meta.k8s.io;v=v1" };
  const inTable = async () =>
    (await site.hub.request("GET", `${path}&includeObject=Object`, { headers })).json.rows[0].object;
  const { messages } = await openWebSocket(site.hub, `${path}&watch=true`);
  const onSocket = () => JSON.parse(String(messages.at(-1)?.data ?? "{}")).object?.status.podIP;
  await eventually(onSocket).toBe("10.1.0.5");
  expect((await inTable()).status.podIP).toBe("10.1.0.5");
  await site.goOffline();
  await kubelet.report("p", P_MOVES);
  await eventually(onSocket).toBe("10.1.0.9");
  expect((await inTable()).status.podIP).toBe("10.1.0.9");
});

test("a caller that may watch pods but not list them still gets its watch", async () => {
  const { site, shop } = await arrange();
  const { admin } = cloud.cp;
  const rules = [{ apiGroups: [""], resources: ["pods"], verbs: ["watch"] }];
  await admin.create({
    apiVersion: "rbac.authorization.k8s.io/v1",
    kind: "ClusterRole",
    metadata: { name: "watcher" },
    rules,
  });
  await admin.create(serviceAccount("watcher"));
  await admin.create(
    clusterRoleBinding("watcher", "watcher", [{ kind: "ServiceAccount", namespace: "default", name: "watcher" }]),
  );
  await cloud.untilAllowed("system:serviceaccount:default:watcher", { verb: "watch", resource: "pods" });
  const authorization = `Bearer ${await cloud.cp.serviceAccountToken("default", "watcher")}`;
  const watch = await site.hub
    .withHeaders({ authorization })
    .watch(`/api/v1/namespaces/${shop.name}/pods?resourceVersion=0`);
  await eventually(() => watch.events.length).toBe(Object.keys(AS_CACHED).length);
});
