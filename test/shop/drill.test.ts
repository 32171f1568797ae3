/** `edgehub drill` on a real node, with a controller manager that evicts within seconds. */
import { afterAll, beforeAll, expect, test } from "vitest";
import { podUidIn } from "../../src/drill/baseline.js";
import { SHORT_GRACE, startHeartbeats } from "../controller/heartbeats.js";
import { AUTONOMY, annotate, outageOf, startController } from "../controller/rig.js";
import { grantHubRights } from "../coordinator/support.js";
import { servingFlags } from "../kubelet/kube-proxy.js";
import {
  type ControlPlane,
  deployLeaderElected,
  deployProgram,
  deployReaders,
  EDGEHUB,
  installCsiDriver,
  type Json,
  type LabNode,
  node as nodeObject,
  pod,
  startControlPlane,
  startNode,
  startRegistry,
  until,
  type Watch,
  waitUntilReported,
} from "../lab/index.js";

let cp: ControlPlane;
let node: LabNode;
let driverPod: string;
let podEvents: Watch;
const stops: (() => unknown)[] = [];

function drill(args: string[], killAfter = "180s") {
  const command = [process.execPath, EDGEHUB, "drill", `--serve-port=${node.hub.ports.serve}`, ...args];
  return node.run("timeout", ["--foreground", "--signal=KILL", killAfter, ...command], { timeoutMs: 200_000 });
}
const drillState = async () => (await node.hub.status()).drill?.state;
const untilRunning = () => until(async () => (await drillState()) === "running", "the drill to start");
const containerOf = (name: string) => node.containers().find((each) => each.pod === name)?.id;
const isEviction = ({ type, object }: Json) => type === "DELETED" || object.metadata.deletionTimestamp;
const drillTaints = async () =>
  ((await cp.admin.get(`/api/v1/nodes/${node.nodeName}`)).spec.taints ?? []).map(({ key }) => key);

beforeAll(async () => {
  cp = await startControlPlane({
    controllerManager: [...SHORT_GRACE, "--node-monitor-grace-period=15s"],
    scheduler: true,
  });
  await grantHubRights(cp);
  const { program } = await startController(cp);
  await cp.admin.create({ ...nodeObject("healthy"), spec: { unschedulable: true } });
  stops.push(() => program.stop(), await startHeartbeats(cp, "healthy", cp.admin));
  // The node is not autonomous, so only its heartbeat keeps its pods.
  node = await startNode(cp, { hubArgs: await servingFlags(cp), kubeletConfig: { nodeLeaseDurationSeconds: 8 } });
  const { nodeName } = node;
  await deployReaders(cp, node, 1);
  await cp.admin.create(pod("impatient", { nodeName, spec: { tolerations: outageOf(3) } }));
  await cp.admin.create(pod("once", { nodeName, spec: { restartPolicy: "Never" } }));
  // Kubelet takes this driver back only if its write to the Node succeeds.
  const driver = await installCsiDriver(cp, "disk.lab", { topology: true, attachRequired: true });
  driverPod = driver.podOn(node);
  await driver.runOn(node);
  await cp.admin.create(pod("stateful", { nodeName, ...(await driver.claim("data", node)) }));
  await waitUntilReported(cp, node);
  podEvents = await cp.admin.watch("/api/v1/namespaces/default/pods");
});
afterAll(async () => {
  await node?.stop();
  for (const stop of stops) await stop();
  await cp?.stop();
});

test("a process can tell its own pod, so that a hub in one does not stop itself", async () => {
  const { metadata } = await cp.admin.get("/api/v1/namespaces/default/pods/once");
  expect(podUidIn((await node.runInPod("once", "cat /proc/self/mountinfo")).stdout)).toBe(metadata.uid);
  expect(podUidIn((await node.run("cat", ["/proc/self/mountinfo"])).stdout)).toBeUndefined();
});

test("a healthy node's pods come back from the cache, and a new pod waits for the end", async () => {
  const before = node.containers();
  const running = drill(["--for=45s", "--restart-pods", "--json"]);
  await untilRunning();
  const newcomer = await cp.admin.create(pod("newcomer"));
  const scheduled = async () => (await cp.admin.get(newcomer)).status.conditions?.[0];
  expect(await until(scheduled, "the scheduler's decision")).toMatchObject({ reason: "Unschedulable" });
  // The cloud learns of the new containers while the drill still runs.
  await until(async () => {
    const [{ containerID, ready }] = (await cp.admin.get("/api/v1/namespaces/default/pods/impatient")).status
      .containerStatuses;
    return ready && !before.some(({ id }) => containerID.endsWith(id));
  }, "the restarted pod's status");
  expect(await drillState()).toBe("running");

  const { code, stdout } = await running;
  expect(JSON.parse(stdout)).toMatchObject({
    state: "passed",
    scheduling: "tainted",
    pods: [
      { pod: `default/${driverPod}`, result: "passed", restarted: true },
      { pod: "default/impatient", result: "passed", restarted: true },
      { pod: `default/${node.nodeName}-reader-0`, result: "passed", restarted: true },
      { pod: "default/once", result: "passed", restarted: false },
      { pod: "default/stateful", result: "passed", restarted: true },
    ],
  });
  expect(code).toBe(0);
  const after = node.containers();
  expect(after.filter(({ id }) => before.some((each) => each.id === id)).map((each) => each.pod)).toEqual(["once"]);
  await until(() => containerOf("newcomer"), "the new pod to run", 60_000);
  await waitUntilReported(cp, node);
  expect(node.containers()).toEqual(expect.arrayContaining(after));
  expect(podEvents.events.filter(isEviction)).toEqual([]);
});

test("a drill finds an add-on that depends on a refused write, and gets no pod evicted", async () => {
  const operator = await deployLeaderElected(cp, node);
  await until(
    () => cp.admin.get("/apis/coordination.k8s.io/v1/namespaces/default/leases/operator"),
    "a leader",
    120_000,
  );
  await waitUntilReported(cp, node);
  const impatient = containerOf("impatient");

  const { code, stdout } = await drill(["--for=35s"]);
  console.log(stdout);
  expect(stdout).toContain("The drill FAILED: 6 of 7 pods kept running");
  expect(stdout).toMatch(
    /default\/operator +container \S+ exited \d+ times?, last with code \d+\n.*refused: .*update leases/,
  );
  expect(stdout).toMatch(
    /\d+x +kube-scheduler +update +leases.coordination.k8s.io +system:serviceaccount:default:operator/,
  );
  expect(code).toBe(3);
  expect(podEvents.events.filter(isEviction)).toEqual([]);
  expect(containerOf("impatient")).toBe(impatient);
  await cp.admin.delete(operator);
  await until(() => !containerOf("operator"), "the add-on to stop");
});

test("a drill ends by itself after its command and the hub were killed", async () => {
  const running = drill(["--for=35s"], "8s");
  await untilRunning();
  expect((await running).code).toBe(137);
  await node.hubService.kill();
  node.hubService.start();
  await node.hubService.waitUntil(() => node.hub.isReady());
  expect((await node.hub.status()).cloud.cause).toBe("drill");

  await node.hub.waitForLink("online", 60_000);
  await expect.poll(drillState, { timeout: 10_000 }).toBe("passed");
  await expect.poll(drillTaints, { timeout: 10_000 }).toEqual([]);
  expect(podEvents.events.filter(isEviction).filter(({ object }) => object.metadata.name !== "operator")).toEqual([]);
});

test("a drill goes on through a power cut, and judges the pods after it", async () => {
  // A reboot may outlast the short grace period, and ends a pod that never restarts.
  for (const name of ["impatient", "once"]) await cp.admin.delete(`/api/v1/namespaces/default/pods/${name}`);
  await until(() => !containerOf("impatient") && !containerOf("once"), "both to stop");
  // From here on the whole readiness check has a say in the verdict.
  await annotate(cp, node.nodeName, { [AUTONOMY]: "true" });
  await until(async () => (await node.hub.status()).autonomy.ready, "the node to be ready for a reboot", 60_000);
  const running = drill(["--for=60s"]);
  await untilRunning();
  await node.reboot();
  await running;
  await node.hubService.waitUntil(() => node.hub.isReady());
  expect((await node.hub.status()).cloud.cause).toBe("drill");
  await node.waitUntilReady();
  expect(await drillState()).toBe("running");

  const { code, stdout } = await drill(["--result"]);
  expect(stdout).toContain("The drill passed: 4 of 4 pods came back");
  expect(code).toBe(0);
});

test("a pod that comes back only by bypassing the hub or by pulling its image fails", async ({ onTestFinished }) => {
  const { nodeName, link } = node;
  const registry = await startRegistry();
  onTestFinished(() => registry.stop());
  await registry.serve(node);
  await cp.admin.create(registry.pullSecret("pull"));
  const container = { image: registry.push("always:1"), imagePullPolicy: "Always" };
  await cp.admin.create(pod("puller", { nodeName, container, spec: { imagePullSecrets: [{ name: "pull" }] } }));
  const script = `(function hold() { net.connect(${link.port}, "${link.host}").on("error", () => {}).on("close", hold).resume(); })()`;
  const direct = { app: "direct", program: process.execPath, args: ["-e", script], rules: [] };
  await deployProgram(cp, node, { ...direct, spec: { hostNetwork: true } });
  await waitUntilReported(cp, node);

  const { code, stdout } = await drill(["--for=40s", "--restart-pods"]);
  expect(stdout.match(/^ {2}default\/\S+/gm)).toEqual(["  default/direct", "  default/puller"]);
  expect(stdout).toMatch(/default\/puller +it had to pull \S+always:1/);
  expect(stdout).toMatch(/default\/direct +.*reads the API past the hub/);
  expect(code).toBe(3);
});
