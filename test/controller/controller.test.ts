import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import {
  type ControlPlane,
  node,
  pod,
  runEdgehub,
  scratchDir,
  spawnEdgehub,
  startControlPlane,
  startLink,
  until,
} from "../lab/index.js";
import {
  AUTONOMY,
  annotate,
  controllerToken,
  DURATION,
  eventsAbout,
  NOT_READY,
  outageOf,
  PATIENT,
  type RunningController,
  startController,
  tolerate,
  UNREACHABLE,
  whenReady,
} from "./rig.js";

let cp: ControlPlane;
beforeAll(async () => {
  cp = await startControlPlane();
});
afterAll(() => cp?.stop());

const nodeNow = (name) => cp.admin.get(`/api/v1/nodes/${name}`);
const labelOf = async (name) => (await nodeNow(name)).metadata.labels?.["node.autonomy.openyurt.io/status"];
const tolerationsOf = async (object) => (await cp.admin.get(object)).spec.tolerations;
const reasonsAbout = async (name) => (await eventsAbout(cp, name)).map(({ reason }) => reason).sort();
const setCondition = (name, status) =>
  cp.admin.patch(`/api/v1/nodes/${name}/status`, { status: { conditions: [{ type: "Autonomy", status }] } });

describe("a controller with only --kubeconfig and the shipped RBAC", () => {
  let controller: RunningController;
  beforeAll(async () => {
    controller = await startController(cp);
  });
  afterAll(() => controller?.program.stop());

  test("the label follows the condition, and is never true on a node that is not annotated", async () => {
    await cp.admin.create(node("labelled", { annotations: { [AUTONOMY]: "true" } }));
    for (const status of ["False", "Unknown", "True"]) {
      await setCondition("labelled", status);
      await expect.poll(() => labelOf("labelled"), PATIENT).toBe(status.toLowerCase());
    }
    await annotate(cp, "labelled", { [AUTONOMY]: "yes" });
    await expect.poll(() => labelOf("labelled"), PATIENT).toBe("false");
    await expect.poll(() => reasonsAbout("labelled"), PATIENT).toEqual(Array(4).fill("AutonomyStatusChanged"));

    await cp.admin.create(node("boasting", { labels: { "node.autonomy.openyurt.io/status": "true" } }));
    await expect.poll(() => labelOf("boasting"), PATIENT).toBeUndefined();
  });

  const other = tolerate("example.com/other", 7);
  const ofValue = { key: UNREACHABLE, operator: "Equal", value: "x", effect: "NoExecute", tolerationSeconds: 5 };
  const wildcard = (seconds?) => [tolerate(undefined, seconds)];
  test.each([
    { what: "the default", own: outageOf(300), hour: outageOf(3600), ever: outageOf() },
    {
      what: "F27: 5 s of its own",
      own: [other, ...outageOf(5)],
      hour: [other, ...outageOf(3600)],
      ever: [other, ...outageOf()],
    },
    { what: "longer than the duration", own: outageOf(9000), hour: outageOf(9000), ever: outageOf() },
    {
      what: "one unlimited",
      own: [tolerate(NOT_READY), tolerate(UNREACHABLE, 0)],
      hour: [tolerate(NOT_READY), tolerate(UNREACHABLE, 3600)],
      ever: outageOf(),
    },
    { what: "a wildcard", own: wildcard(30), hour: wildcard(3600), ever: wildcard() },
    {
      what: "several that match",
      own: [...outageOf(5), ...wildcard(9)],
      hour: [...outageOf(3600), ...wildcard(9)],
      ever: [...outageOf(), ...wildcard(9)],
    },
    {
      what: "none that matches",
      own: [ofValue, tolerate(NOT_READY, 5)],
      hour: [ofValue, ...outageOf(3600)],
      ever: [ofValue, ...outageOf()],
      after: [ofValue, tolerate(NOT_READY, 5), tolerate(UNREACHABLE, 0)],
    },
  ])("tolerations follow a changing duration and come back: $what", async ({ what, own, hour, ever, after = own }) => {
    const nodeName = what.toLowerCase().replace(/\W+/g, "-");
    await cp.admin.create(node(nodeName));
    const created = await cp.admin.create(pod(`on-${nodeName}`, { nodeName, spec: { tolerations: own } }));
    for (const [duration, tolerations] of [
      ["1h", hour],
      ["0", ever],
      ["60m", hour],
      [null, after],
    ]) {
      await annotate(cp, nodeName, { [DURATION]: duration });
      await expect.poll(() => tolerationsOf(created), PATIENT).toEqual(tolerations);
    }
    expect((await cp.admin.get(created)).metadata.annotations).toBeUndefined();
  });

  test("later pods are covered, and DaemonSet pods, mirror pods and other nodes' pods are left alone", async () => {
    const nodeName = "later";
    await cp.admin.create(node(nodeName, { annotations: { [AUTONOMY]: "true" } }));
    const daemon = pod("daemon", { nodeName });
    daemon.metadata.ownerReferences = [
      { apiVersion: "apps/v1", kind: "DaemonSet", name: "d", uid: "1", controller: true },
    ];
    const mirror = pod("mirror", { nodeName, annotations: { "kubernetes.io/config.mirror": "hash" } });
    const spared = await Promise.all(
      [daemon, mirror, pod("away", { nodeName: "boasting" })].map((each) => cp.admin.create(each)),
    );
    const late = await cp.admin.create(pod("late", { nodeName, annotations: { mine: "kept" } }));
    await expect.poll(() => reasonsAbout("late"), PATIENT).toEqual(["TolerationsExtended"]);
    expect(await tolerationsOf(late)).toEqual(outageOf());
    expect((await cp.admin.get(late)).metadata.annotations).toEqual({
      mine: "kept",
      "apps.openyurt.io/original-not-ready-toleration-duration": "300",
      "apps.openyurt.io/original-unreachable-toleration-duration": "300",
    });
    for (const each of spared) expect(await cp.admin.get(each)).toEqual(each);
  });

  test("an extended wildcard does not shield a pod from an operator's own taint", async () => {
    await cp.admin.create(node("drained", { annotations: { [AUTONOMY]: "true" } }));
    const created = await cp.admin.create(pod("wild", { nodeName: "drained", spec: { tolerations: wildcard(30) } }));
    await expect.poll(() => tolerationsOf(created), PATIENT).toEqual(wildcard());
    await cp.admin.patch(node("drained"), { spec: { taints: [{ key: "maintenance", effect: "NoExecute" }] } });
    await expect.poll(() => tolerationsOf(created), PATIENT).toEqual(wildcard(30));
  });

  test("a delegated heartbeat taints the node until the mark goes, and others' taints stay", async () => {
    const theirs = { key: "theirs", effect: "NoSchedule" };
    await cp.admin.create({ ...node("relayed"), spec: { taints: [theirs] } });
    const mark = (value) => ({ annotations: { "openyurt.io/delegate-heartbeat": value } });
    const metadata = { name: "relayed", namespace: "kube-node-lease", ...mark("true") };
    const lease = await cp.admin.create({ apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata });
    const taints = async () => (await nodeNow("relayed")).spec.taints;
    await expect
      .poll(taints, PATIENT)
      .toEqual([theirs, { key: "node.openyurt.io/unschedulable", value: "true", effect: "NoSchedule" }]);
    await cp.admin.patch(lease, { metadata: mark(null) });
    await expect.poll(taints, PATIENT).toEqual([theirs]);
    await expect.poll(() => reasonsAbout("relayed"), PATIENT).toEqual(["HeartbeatDelegated", "HeartbeatDirect"]);
    expect((await controller.get("/metrics")).text).toContain(
      'edgehub_controller_events_total{reason="HeartbeatDirect"} 1',
    );
  });

  test("a second one on the same machine stands by, and gets the Lease that the first releases as it stops", async () => {
    const dir = scratchDir("account");
    writeFileSync(join(dir, "token"), await controllerToken(cp));
    writeFileSync(join(dir, "ca.crt"), cp.ca.cert);
    const env = { KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: String(cp.port) };
    const args = ["controller", "--service-account-dir", dir, "--leader-elect-retry-period=200ms"];
    const inPod = await whenReady(spawnEdgehub(args, { env }));
    onTestFinished(async () => void (await inPod.program.stop()));
    expect((await inPod.get("/healthz")).status).toBe(200);
    expect([await controller.isLeader(), await inPod.isLeader()]).toEqual([true, false]);
    expect(await controller.program.stop()).toBe(0);
    const { spec } = await cp.admin.get(
      "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/edge-hub-controller",
    );
    expect(["", inPod.identity]).toContain(spec.holderIdentity);
    await until(inPod.isLeader);
    expect(controller.program.logs).not.toMatch(/"level":"(warn|error)"/);
  });
});

test("a leader that was cut off and replaced writes no more, and leads again when its turn comes", async () => {
  const quick = [
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=200ms",
  ];
  const link = await startLink(cp.port);
  const first = await startController(cp, quick, link.url);
  await until(first.isLeader);
  const second = await startController(cp, ["--leader-elect-lease-duration=10m", "--leader-elect-retry-period=200ms"]);
  onTestFinished(async () => void (await Promise.all([first.program.stop(), second.program.kill(), link.stop()])));
  await link.cut();
  await until(second.isLeader);
  expect(await first.isLeader()).toBe(false);
  expect((await first.get("/readyz")).status).toBe(503);
  await link.restore();
  await until(async () => (await first.get("/readyz")).status === 200);

  for (const name of ["a", "b", "c"]) {
    await cp.admin.create(node(name));
    await setCondition(name, "False");
    const { reportingInstance } = await until(async () => (await eventsAbout(cp, name))[0]);
    expect(reportingInstance).toBe(second.identity);
  }
  expect((await first.get("/metrics")).text).not.toContain("AutonomyStatusChanged");
  await second.program.stop();
  await setCondition("a", "Unknown");
  await annotate(cp, "a", { [AUTONOMY]: "true" });
  await expect.poll(() => labelOf("a"), PATIENT).toBe("unknown");
});

test("the API server accepts the Deployment", async () => {
  const [{ spec }] = await cp.admin.applyFile(new URL("../../deploy/controller.yaml", import.meta.url));
  expect(spec.template.spec.serviceAccountName).toBe("edge-hub-controller");
});

test.each([
  [[], "--kubeconfig is missing"],
  [["--hub-addresses=hub"], "give IP addresses"],
  [["--leader-elect-lease-duration=5s"], "two controllers"],
])("bad input gets one line: %j", async (args, words) => {
  const { code, stderr } = await runEdgehub(["controller", ...args], { env: { KUBERNETES_SERVICE_HOST: "" } });
  expect([code, stderr.trim().split("\n")]).toEqual([1, [expect.stringContaining(words)]]);
});
