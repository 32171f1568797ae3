import { afterAll, beforeAll, expect, test } from "vitest";
import {
  type ControlPlane,
  installCsiDriver,
  type LabNode,
  pod,
  startControlPlane,
  startNode,
  startRegistry,
  until,
  waitUntilRunning,
} from "../lab/index.js";

let cp: ControlPlane;
let node: LabNode;

beforeAll(async () => {
  cp = await startControlPlane({ controllerManager: true });
  node = await startNode(cp, { direct: true });
});
afterAll(async () => {
  await node?.stop();
  await cp?.stop();
});

test("the registry gives an image only for its password, and only while it is reachable", async ({
  onTestFinished,
}) => {
  const registry = await startRegistry();
  onTestFinished(() => registry.stop());
  await registry.serve(node);
  await cp.admin.create(registry.pullSecret("old"));
  registry.password = "second-password";
  await cp.admin.create(registry.pullSecret("new"));
  const deploy = (name: string, secret: string) =>
    cp.admin.create(
      pod(name, {
        nodeName: node.nodeName,
        container: { image: registry.push(`${name}:1`) },
        spec: { imagePullSecrets: [{ name: secret }] },
      }),
    );
  const failureOf = (name: string) =>
    until(() => new RegExp(`PullImage.*failed.*${name}:1.*`).exec(node.kubelet.logs)?.[0]);

  const pods = [await deploy("allowed", "new"), await deploy("refused", "old")];
  await waitUntilRunning(node, ["allowed"]);
  expect(await failureOf("refused")).toContain("401");
  await registry.cut();
  pods.push(await deploy("unreachable", "new"));
  expect(await failureOf("unreachable")).toContain("connection refused");
  for (const each of pods) await cp.admin.delete(each);
});

test("a clean shutdown deregisters a CSI driver, and its volume is mounted again with its data", async () => {
  const options = { topology: true, attachRequired: true, tokenRequests: [{ audience: "storage" }] };
  const driver = await installCsiDriver(cp, "disk.lab", options);
  const registered = async () =>
    (await cp.admin.get(`/apis/storage.k8s.io/v1/csinodes/${node.nodeName}`)).spec.drivers ?? [];
  await driver.runOn(node);
  const script = "echo start >> /data/starts; wc -l < /data/starts; exec sleep 86400";
  await cp.admin.create(pod("writer", { nodeName: node.nodeName, script, ...(await driver.claim("data", node)) }));
  await until(() => node.podOutput("writer") === "1\n", "the first start", 120_000);
  expect(await registered()).toMatchObject([{ name: "disk.lab", topologyKeys: ["disk.lab/node"] }]);

  await node.shutDown();
  expect(await registered()).toEqual([]);

  await node.powerOn();
  await until(() => node.podOutput("writer") === "2\n", "the second start", 120_000);
  expect(await registered()).toHaveLength(1);
});
