import { afterAll, beforeAll, expect, test } from "vitest";
import {
  type ControlPlane,
  type CsiDriver,
  installCsiDriver,
  type LabNode,
  pod,
  startControlPlane,
  startNode,
  until,
  waitUntilRunning,
} from "../lab/index.js";

let cp: ControlPlane;
let node: LabNode;
let driver: CsiDriver;
let paths: { node: string; csiNode: string };

beforeAll(async () => {
  cp = await startControlPlane({ controllerManager: true });
  node = await startNode(cp);
  paths = { node: `/api/v1/nodes/${node.nodeName}`, csiNode: `/apis/storage.k8s.io/v1/csinodes/${node.nodeName}` };
  driver = await installCsiDriver(cp, "disk.lab", { topology: true, attachRequired: true });
  await driver.runOn(node);
  await cp.admin.create(pod("till", { nodeName: node.nodeName, ...(await driver.claim("sales", node)) }));
  await waitUntilRunning(node, ["till"]);
});
afterAll(async () => {
  await node?.stop();
  await cp?.stop();
});

const journal = async () => (await node.hub.status()).journal;
const drained = () => until(async () => (await journal()).pending === 0, "the journal to empty", 60_000);

test("F31: after a clean shutdown a driver with topology registers offline, and its attachable volume is mounted", async () => {
  const before = await cp.admin.get(paths.node);
  await node.link.cut();
  await node.shutDown();
  await node.powerOn();
  await waitUntilRunning(node, ["till"]);
  expect(node.podOutput(driver.podOn(node))).toMatch(/^registered$/m);
  expect(await journal()).toMatchObject({
    localNodeStatus: true,
    writes: expect.arrayContaining([expect.objectContaining({ resource: "csinodes" })]),
  });
  const containers = node.containers();

  await node.link.restore();
  await drained();
  const after = await cp.admin.get(paths.node);
  expect(after.metadata).toMatchObject({ labels: before.metadata.labels, annotations: before.metadata.annotations });
  expect(after.status.volumesInUse).toEqual(["kubernetes.io/csi/disk.lab^sales"]);
  expect((await cp.admin.get(paths.csiNode)).spec.drivers).toMatchObject([{ name: "disk.lab" }]);
  expect(await journal()).toMatchObject({ localNodeStatus: false, failed: [] });
  expect(node.containers()).toEqual(containers);
});

test("F32: a Node that was deleted while its machine was off and cut off rejoins, with its CSINode", async () => {
  const [before, { spec }] = [await cp.admin.get(paths.node), await cp.admin.get(paths.csiNode)];
  await node.link.cut();
  await node.powerCut();
  await cp.admin.delete(paths.node);
  await node.powerOn();
  await until(
    async () => (await journal()).writes.some(({ verb }) => verb === "create"),
    "kubelet to register",
    60_000,
  );

  await node.link.restore();
  const isReady = ({ type, status }) => type === "Ready" && status === "True";
  await until(async () => (await cp.admin.get(paths.node)).status.conditions.some(isReady), "a Ready Node", 60_000);
  await drained();
  const { uid, labels } = (await cp.admin.get(paths.node)).metadata;
  expect([uid === before.metadata.uid, labels]).toEqual([false, before.metadata.labels]);
  expect(await cp.admin.get(paths.csiNode)).toMatchObject({ metadata: { ownerReferences: [{ uid }] }, spec });
});
