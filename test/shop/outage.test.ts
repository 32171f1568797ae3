import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { type Json, type LabNode, waitUntilReported, waitUntilRunning } from "../lab/index.js";
import { conditionOf, containersIn, expectNoAlarm, soon } from "./checks.js";
import { OPERATOR_LEASE, type Shop, startShop } from "./shop.js";
import { DNS_PODS, INGRESS_PODS, REPLICAS } from "./workloads.js";

let shop: Shop;
/** What the replicas wrote to their volumes at their first start. */
let pages: string[];
const podsOfNode = new Map<LabNode, Json[]>();
let storage: Json[];

const inCloud = (path: string) => shop.cp.admin.get(path);
const nodeInCloud = ({ nodeName }: LabNode) => inCloud(`/api/v1/nodes/${nodeName}`);
const containers = () => containersIn(shop.nodes);

/** What kubelet tells the cloud about storage. */
async function storageInCloud(node: LabNode) {
  const { metadata, status } = await nodeInCloud(node);
  const { spec } = await inCloud(`/apis/storage.k8s.io/v1/csinodes/${node.nodeName}`);
  const nodeIds = metadata.annotations["csi.volume.kubernetes.io/nodeid"];
  return {
    drivers: spec.drivers,
    nodeIds,
    labels: metadata.labels,
    inUse: status.volumesInUse,
    attached: status.volumesAttached,
  };
}

async function expectPrometheusToScrape(addresses: Record<string, string>): Promise<void> {
  const expected = [
    ...DNS_PODS.map((pod) => `pod ${pod} ${addresses[pod]}:9153 up`),
    ...INGRESS_PODS.map((pod) => `pod ${pod} ${addresses[pod]}:8080 up`),
    ...["pod", "endpoints"].flatMap((role) => REPLICAS.map((pod) => `${role} ${pod} ${addresses[pod]}:9100 up`)),
  ];
  const scraped = async () =>
    (await shop.prometheus.targets()).map((each) => `${each.role} ${each.pod} ${each.address} ${each.health}`).sort();
  await soon(scraped).toEqual(expected.sort());
}

beforeAll(async () => {
  shop = await startShop();
  pages = await shop.waitUntilServing();
  storage = await Promise.all(shop.nodes.map(storageInCloud));
  await shop.everyNode(async (node) => podsOfNode.set(node, await waitUntilReported(shop.cp, node)));
});
afterEach(({ task }) => {
  if (task.result?.state === "fail") console.log(shop.logs());
});
afterAll(() => shop?.stop());

test("the healthy shop is autonomous, with no alarm", async () => {
  await expectPrometheusToScrape(await shop.podAddresses());
  await expectNoAlarm(shop);
});

describe.each([
  ["a power cut", { cutFirst: true, switchOff: (node: LabNode) => node.powerCut() }],
  ["a clean shutdown", { cutFirst: true, switchOff: (node: LabNode) => node.shutDown() }],
  // The cloud hears that the drivers have left, and not that they are back.
  ["a clean shutdown with the link up", { cutFirst: false, switchOff: (node: LabNode) => node.shutDown() }],
])("cut off, after %s", (_, { cutFirst, switchOff }) => {
  test("every pod starts, customers are served, and Prometheus scrapes the new addresses", async () => {
    const before = await shop.podAddresses();
    if (cutFirst) await shop.goOffline();
    await shop.everyNode(switchOff);
    await shop.goOffline();
    const drivers = (await Promise.all(shop.nodes.map(storageInCloud))).flatMap((each) => each.drivers ?? []);
    expect(drivers).toHaveLength(cutFirst ? 2 : 0);
    for (const { link } of shop.nodes) link.resetCounters();
    const poweredAt = performance.now();
    await shop.everyNode((node) => node.powerOn());

    expect(await shop.waitUntilServing()).toEqual(pages);
    console.log(
      `Customers were served ${Math.round((performance.now() - poweredAt) / 1000)} s after the power came back.`,
    );
    for (const [node, pods] of podsOfNode)
      await waitUntilRunning(
        node,
        pods.map(({ metadata }) => metadata.name),
      );
    const after = await shop.podAddresses();
    expect(Object.keys(before).filter((pod) => after[pod] === before[pod])).toEqual([]);
    await expectPrometheusToScrape(after);
    await soon(() => shop.leaders().length).toBe(1);
    expect(shop.nodes.map(({ link }) => link.bytes)).toEqual([0, 0, 0]);
  });

  test("with the link back, the journal empties, the cloud agrees with the nodes, and no container restarts", async () => {
    // The outage lasts until the cloud has given the nodes up.
    for (const node of shop.nodes)
      await soon(async () => conditionOf(await nodeInCloud(node), "Ready")).toBe("Unknown");
    const [running, addresses] = [containers(), await shop.podAddresses()];
    for (const { hub } of shop.nodes) expect((await hub.status()).journal.pending).toBeGreaterThan(0);
    const stopVisits = shop.keepVisiting();
    onTestFinished(async () => void (await stopVisits()));
    await shop.goOnline();

    for (const [node, before] of podsOfNode) {
      await node.waitUntilReady();
      await soon(async () => (await node.hub.status()).journal).toMatchObject({
        pending: 0,
        localNodeStatus: false,
        failed: [],
      });
      const described = (pod: Json, address: string, ready: string) =>
        `${pod.metadata.name} ${pod.metadata.uid} ${address} ${ready}`;
      const reported = async () =>
        (await waitUntilReported(shop.cp, node)).map((pod) =>
          described(pod, pod.status.podIP, conditionOf(pod, "Ready")),
        );
      await soon(reported).toEqual(
        before.map((pod) => described(pod, addresses[pod.metadata.name] ?? node.address, "True")),
      );
    }
    await soon(() => Promise.all(shop.nodes.map(storageInCloud))).toEqual(storage);
    const endpoints = async () =>
      (await inCloud("/apis/discovery.k8s.io/v1/endpointslices")).items
        .flatMap((slice: Json) => slice.endpoints ?? [])
        .map((each: Json) => `${each.targetRef.name} ${each.addresses} ${each.conditions.ready}`)
        .sort();
    await soon(endpoints).toEqual(
      [...DNS_PODS, ...INGRESS_PODS, ...REPLICAS].map((pod) => `${pod} ${addresses[pod]} true`),
    );
    for (const { hub } of shop.nodes) await soon(async () => (await hub.status()).overlay.pods).toEqual([]);
    expect((await shop.cp.admin.request("GET", OPERATOR_LEASE)).status).toBe(404);

    expect(await stopVisits()).toEqual(pages);
    await expectNoAlarm(shop);
    await expectPrometheusToScrape(addresses);
    expect(await shop.waitUntilServing()).toEqual(pages);
    expect(containers()).toEqual(running);
  });
});
