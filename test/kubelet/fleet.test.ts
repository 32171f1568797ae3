import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { type Collector, startCollector } from "../fleet/collector.js";
import {
  type ControlPlane,
  type Json,
  type LabNode,
  type Link,
  pod,
  runEdgehub,
  startControlPlane,
  startNode,
  until,
  waitUntilReported,
  waitUntilRunning,
} from "../lab/index.js";
import { CONTAINERD_SOCKET } from "../lab/node/settings.js";

let cp: ControlPlane;
let node: LabNode;
let collector: Collector;
let uplink: Link;

beforeAll(async () => {
  cp = await startControlPlane({ controllerManager: true });
  node = await startNode(cp, { powerOn: false });
  collector = await startCollector(cp.ca, { hosts: [node.hostAddress] });
  uplink = await node.reach(collector.grpcPort);
  node.hubService.args.push(
    `--collector-addr=${uplink.host}:${uplink.port}`,
    `--cri-endpoint=unix://${CONTAINERD_SOCKET}`,
  );
  await node.powerOn();
  await node.waitUntilReady();
});
afterAll(async () => {
  await node?.stop();
  await Promise.all([collector?.daemon.kill(), cp?.stop()]);
});

function deployment(release: string): Json {
  const labels = { app: "till" };
  const readinessProbe = { exec: { command: ["test", "-e", "/open"] }, periodSeconds: 1 };
  const container = { env: [{ name: "RELEASE", value: release }], ...(release !== "1" && { readinessProbe }) };
  const template = { metadata: { labels }, spec: pod("", { nodeName: node.nodeName, container }).spec };
  const strategy = { rollingUpdate: { maxSurge: 2, maxUnavailable: 0 } };
  const spec = { replicas: 2, selector: { matchLabels: labels }, strategy, template };
  return { apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "till", namespace: "default" }, spec };
}

async function revisionOf(release: string): Promise<string> {
  const find = async () => {
    const { items } = await cp.admin.get("/apis/apps/v1/namespaces/default/replicasets");
    return items.find(({ spec }) => spec.template.spec.containers[0].env[0].value === release);
  };
  return (await until(find)).metadata.labels["pod-template-hash"];
}

test("a Deployment's rollout moves the roll-up from the old revision to the new", async () => {
  const rollUp = async () => {
    const [{ name, revision, summary, revisions }] = (await collector.get("/v1/workloads")).items;
    return [name, revision, summary, revisions.map((each) => each.name)];
  };
  const expectRollUp = (revision: string, summary: string, revisions: string[]) =>
    expect.poll(rollUp, { timeout: 120_000 }).toEqual(["default/Deployment/till", revision, summary, revisions]);

  await cp.admin.apply(deployment("1"));
  const old = await revisionOf("1");
  await expectRollUp(old, "100% delivered, 100% ready", [old]);

  await cp.admin.apply(deployment("2"));
  const next = await revisionOf("2");
  await expectRollUp(next, "50% delivered, 0% ready", [next, old]);
  const { items } = await collector.get("/v1/workloads/default/Deployment/till");
  expect(items.map(({ standing }) => standing)).toEqual(["not-ready", "not-ready", "old", "old"]);

  const waiting = items.slice(0, 2).map((each) => each.pod.name);
  await waitUntilRunning(node, waiting);
  for (const name of waiting) await node.runInPod(name, "touch /open");
  await expectRollUp(next, "100% delivered, 100% ready", [next]);
});

test("a container that is stopped behind a paused kubelet's back is reported, also with no collector and no cloud", async () => {
  const { nodeName } = node;
  for (const name of ["camera", "scales"]) await cp.admin.create(pod(name, { nodeName }));
  await waitUntilRunning(node, ["camera", "scales"]);
  await waitUntilReported(cp, node);
  const isReady = ({ pods }, name: string) => pods.find((each) => each.name === name)?.ready;
  await collector.untilNode(
    nodeName,
    (it) => it.status.runtime.state === "matches" && isReady(it, "camera") && isReady(it, "scales"),
  );
  const stop = async (name: string) => {
    const { id } = node.containers().find((each) => each.pod === name);
    expect((await node.run("ctr", ["-n", "k8s.io", "tasks", "kill", "--signal=SIGKILL", id])).code).toBe(0);
  };

  node.kubelet.signal("SIGSTOP");
  onTestFinished(() => node.kubelet.signal("SIGCONT"));
  await stop("camera");
  const differing = await collector.untilNode(nodeName, ({ status }) => status.runtime.state === "differs");
  expect(differing.status.runtime.differences).toMatchObject([{ kind: "stopped", pod: "camera", container: "main" }]);
  expect([isReady(differing, "camera"), isReady(differing, "scales")]).toEqual([false, true]);
  expect((await cp.admin.get(pod("camera"))).status.containerStatuses[0].ready).toBe(true);

  await Promise.all([node.link.cut(), uplink.cut()]);
  await node.hub.waitForLink("offline");
  await stop("scales");
  await until(async () => (await node.hub.status()).runtime.differences.length === 2);
  const { stdout } = await runEdgehub(["status", `--serve-port=${node.hub.ports.serve}`]);
  expect(stdout).toContain("container main of pod default/scales should run, but has stopped");

  node.kubelet.signal("SIGCONT");
  await Promise.all([node.link.restore(), uplink.restore()]);
  await collector.untilNode(nodeName, (it) => it.status.runtime.state === "matches" && isReady(it, "scales"), 120_000);
});
