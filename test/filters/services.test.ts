import { beforeAll, expect, test } from "vitest";
import { service } from "../lab/index.js";
import { ENCODINGS, eventually, POOL_LABEL, reader, useFilterCloud } from "./rig.js";

const cloud = useFilterCloud();
beforeAll(() => cloud.applyRbac());

const DISCARD = "svc.openyurt.io/discard";
const LISTEN = "nodeport.openyurt.io/listen";
const names = (objects: object) => Object.keys(objects).sort();

test("kube-proxy is not shown discarded Services, nor node ports of other pools, offline either", async () => {
  const site = await cloud.site({ labels: { [POOL_LABEL]: "shop" } });
  const shop = await cloud.shop([]);
  const services: [name: string, type: string, annotations: Record<string, string>][] = [
    ["hidden-discarded", "LoadBalancer", { [DISCARD]: "true" }],
    ["hidden-elsewhere", "NodePort", { [LISTEN]: "depot" }],
    ["hidden-empty", "NodePort", { [LISTEN]: "" }],
    ["hidden-excepted", "LoadBalancer", { [LISTEN]: "*, -shop, shop" }],
    ["shown-all-but-depot", "NodePort", { [LISTEN]: "-depot,*" }],
    ["shown-cluster-ip", "ClusterIP", { [DISCARD]: "true", [LISTEN]: "depot" }],
    ["shown-kept", "LoadBalancer", { [DISCARD]: "false" }],
    ["shown-named", "NodePort", { [LISTEN]: "depot, shop ,-shop" }],
  ];
  for (const [name, type, annotations] of services) await shop.addService(name, annotations, { type });
  await cloud.cp.admin.create(service("x-tunnel-server-internal-svc", { namespace: "kube-system" }));
  const all = services.map(([name]) => name);
  const shown = all.filter((name) => name.startsWith("shown"));

  async function expectFiltered() {
    for (const encoding of ENCODINGS) {
      const seenBy = async (program: string, path: string) =>
        names(await reader(site.hub, program, encoding, () => true).objects(path));
      expect(await seenBy("kube-proxy", "/api/v1/services")).toEqual(["kubernetes", ...shown]);
      expect(await seenBy("kubelet", shop.services)).toEqual(all);
    }
  }
  await expectFiltered();
  const headers = { "user-agent": "kube-proxy", accept: "application/json;as=Table;g=meta.k8s.io;v=v1" };
  const rows = async (query: string) => (await site.hub.request("GET", shop.services + query, { headers })).json.rows;
  expect((await rows("")).map(({ cells }) => cells[0])).toEqual(all);
  expect((await rows("?includeObject=Object")).map(({ cells }) => cells[0])).toEqual(shown);
  await site.goOffline();
  await site.hub.restart();
  await expectFiltered();
});

test("Services enter and leave an open watch as their annotations and the node's pool change", async () => {
  const site = await cloud.site();
  const shop = await cloud.shop([]);
  await shop.addService("balanced", {}, { type: "LoadBalancer" });
  await shop.addService("port", { [LISTEN]: "depot" }, { type: "NodePort" });
  const follow = (encoding) => reader(site.hub, "kube-proxy", encoding, () => true).follow(shop.services);
  const watches = await Promise.all(ENCODINGS.map(follow));
  const join = (pool: string) =>
    cloud.cp.admin.patch(`/api/v1/nodes/${site.nodeName}`, { metadata: { labels: { [POOL_LABEL]: pool } } });
  const steps: [() => unknown, string[]][] = [
    [() => {}, ["balanced", "port"]],
    [() => join("shop"), ["balanced"]],
    [() => shop.annotate("balanced", { [DISCARD]: "true" }), []],
    [() => join("depot"), ["port"]],
    [() => shop.annotate("balanced", { [DISCARD]: null }), ["balanced", "port"]],
  ];
  for (const [change, expected] of steps) {
    await change();
    for (const watch of watches) await eventually(() => names(watch.objects)).toEqual(expected);
  }

  await shop.annotate("balanced", { [DISCARD]: "true" });
  await site.hub.restart({ args: ["--working-mode=cloud", "--nodepool-name=shop"] });
  await site.hub.waitForLink("online");
  expect(names((await follow("json")).objects)).toEqual(["balanced"]);
});
