/** The model's informers and checks, and kubelet's requests beside them, through the gateway's own faults. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { Bystander } from "../faults/link-bystander.js";
import { useCloud } from "../hub/setup.js";
import { waitForGateway } from "../lab/gateway.js";
import { configMap, type Site, until } from "../lab/index.js";
import { gatewayModeOfRun } from "../lab/site-gateway.js";
import { FAULTS, type Faults } from "../model/faults.js";
import { GATEWAY_FAULTS, gatewayGoneForGood } from "../model/gateway-faults.js";
import { mutant } from "../model/mutant.js";
import { chosen, expectPromisesKept, long, ROUND_LIMIT_MS, roundsFor } from "../model/settings.js";

const mode = gatewayModeOfRun() ?? "preferred";
const CONFIG_MAPS = "/api/v1/namespaces/default/configmaps";
const PAUSE_MS = 200;

vi.setConfig({ testTimeout: 3 * ROUND_LIMIT_MS });
const cloud = useCloud();

async function siteWithGateway(replicas: number): Promise<Site> {
  const site = await cloud.mightySite({ gateway: { mode, replicas } });
  const { gateway } = site;
  onTestFinished(({ task }) => {
    if (task.result?.state === "fail") for (const { logs } of gateway.replicas) console.log(logs);
  });
  return site;
}

/** The server names each object, so a request that it gets twice makes two. */
function creator({ hub, nodeName }: Site) {
  const acknowledged: string[] = [];
  let sent = 0;
  return {
    async create(): Promise<void> {
      const data = { number: String(++sent) };
      const body = { ...configMap("", data), metadata: { generateName: "once-", labels: { by: nodeName } } };
      if ((await hub.request("POST", CONFIG_MAPS, { body })).status === 201) acknowledged.push(data.number);
    },
    async expectEachOnce(): Promise<void> {
      const { items } = await cloud.cp.admin.get(`${CONFIG_MAPS}?labelSelector=by=${nodeName}`);
      const numbers = items.map(({ data }) => data.number);
      expect(numbers, "no write is sent twice").toEqual([...new Set(numbers)]);
      expect(numbers, "no acknowledged write is lost").toEqual(expect.arrayContaining(acknowledged));
      expect(acknowledged.length).toBeGreaterThan(0);
    },
  };
}

/** Runs the model, while kubelet and a writer keep working through each fault. */
async function campaign(site: Site, faults: Faults): Promise<void> {
  const [kubelet, writer] = [await Bystander.start(cloud.cp, site), creator(site)];
  const busy: Faults = {};
  for (const [name, fault] of Object.entries(faults)) {
    busy[name] = async (scene) => {
      let isOver = false;
      const repeat = async (work: () => Promise<void>) => {
        for (; !isOver; await sleep(PAUSE_MS)) await work();
      };
      const striking = fault(scene).finally(() => {
        isOver = true;
      });
      await Promise.all([striking, repeat(() => kubelet.work()), repeat(() => writer.create())]);
      await kubelet.expectRecovery();
    };
  }
  await expectPromisesKept({ cp: cloud.cp, sites: [site], faults: busy });
  await writer.expectEachOnce();
  expect(site.hub.logs).not.toMatch(/"level":"error"|resetting the cache/);
  for (const { logs } of site.gateway.replicas) expect(logs).not.toMatch(/"level":"error"/);
}

const faults = chosen({ ...GATEWAY_FAULTS, ...(long && { cut: FAULTS.cut, "black hole": FAULTS["black hole"] }) });

test(
  "through the gateway's own faults, kubelet is answered in time, watches miss nothing, and no write is sent twice",
  async () => campaign(await siteWithGateway(2), faults),
  (roundsFor(faults) + 1) * ROUND_LIMIT_MS,
);

/** Of the objects that deltas refer to, this hub lacks some, and has a byte changed in others. */
const WRONG_BASES = [
  "gateway-client/exchanges.ts",
  "held.objects?.sorted()",
  `held.objects?.sorted().filter(({ version }) => version % 7 > 0).map((item) =>
    item.version % 3 ? item : { ...item, raw: item.raw.map((byte, at, all) => byte ^ Number(at === all.length - 8)) })`,
] as const;

test("a hub that holds the wrong base for a delta gives no client what never was, and catches up", async () => {
  const site = await cloud.mightySite({ gateway: { mode }, command: await mutant(...WRONG_BASES) });
  const resumes = { cut: FAULTS.cut, "compaction during a cut": FAULTS["compaction during a cut"] };
  await expectPromisesKept({ cp: cloud.cp, sites: [site], faults: resumes });
  expect((await site.hub.status()).gateway.wrongBases).toBeGreaterThan(0);
});

if (mode === "preferred") {
  test("with the gateway gone for good, the hub goes direct, also after a restart, and its watches miss nothing", async () => {
    const sites = [await siteWithGateway(1)];
    await expectPromisesKept({ cp: cloud.cp, sites, faults: { gatewayGoneForGood }, rounds: 1 });
  });

  test("a write that waited in a frozen gateway does not overwrite a later one that went direct", async () => {
    const site = await siteWithGateway(1);
    const { metadata } = await cloud.cp.admin.create(configMap(`${site.nodeName}-late`));
    const path = `${CONFIG_MAPS}/${metadata.name}`;
    const headers = { "content-type": "application/merge-patch+json" };
    const write = async (value: string) =>
      (await site.hub.request("PATCH", path, { headers, body: { data: { value } } })).status;
    expect(await site.byPreferredWay(() => write("first"))).toBe(200);
    site.gateway.freeze();
    expect(await write("late")).toBe(503);
    await waitForGateway(site.hub, "direct");
    await until(async () => (await write("last")) === 200, "a direct write");
    site.gateway.thaw();
    await site.byPreferredWay(() => site.hub.request("GET", path));
    expect((await cloud.cp.admin.get(path)).data.value).toBe("last");
  });
}
