import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { SHORT_GRACE, startHeartbeats, unreachableSince } from "../controller/heartbeats.js";
import { AUTONOMY, annotate, outageOf, PATIENT, startController } from "../controller/rig.js";
import {
  type ControlPlane,
  type LabNode,
  node as nodeObject,
  pod,
  service,
  startControlPlane,
  startNode,
  until,
  waitUntilReported,
} from "../lab/index.js";

let cp: ControlPlane;
let node: LabNode;
const stops: (() => unknown)[] = [];

const pods = async () => (await cp.admin.get("/api/v1/pods?labelSelector=app%3Dweb")).items;
const podsReady = async () =>
  (await pods()).map(({ status }) => status.conditions.find(({ type }) => type === "Ready").status);
const endpointsReady = async () =>
  (await cp.admin.get("/apis/discovery.k8s.io/v1/endpointslices?labelSelector=kubernetes.io/service-name%3Dweb")).items
    .flatMap(({ endpoints }) => endpoints)
    .map(({ conditions }) => conditions.ready);
const identities = async () =>
  (await pods()).map(({ metadata: { uid, deletionTimestamp }, status }) => ({
    uid,
    deletionTimestamp,
    restarts: status.containerStatuses[0].restartCount,
  }));
const SLOW = { timeout: 90_000, interval: 200 };

beforeAll(async () => {
  cp = await startControlPlane({ controllerManager: SHORT_GRACE });
  const { program } = await startController(cp);
  await cp.admin.create(nodeObject("healthy"));
  stops.push(() => program.stop(), await startHeartbeats(cp, "healthy", cp.admin));
  // A heartbeat every 2 s, to go with the short grace period.
  node = await startNode(cp, { kubeletConfig: { nodeLeaseDurationSeconds: 8 } });
  await annotate(cp, node.nodeName, { [AUTONOMY]: "true" });
  await cp.admin.create(service("web", { spec: { selector: { app: "web" } } }));
  const options = { nodeName: node.nodeName, labels: { app: "web" }, spec: { tolerations: outageOf(5) } };
  await cp.admin.create(pod("unprobed", options));
  const readinessProbe = { exec: { command: ["sh", "-c", "true"] }, periodSeconds: 2, timeoutSeconds: 10 };
  await cp.admin.create(pod("probed", { ...options, container: { readinessProbe } }));
  await waitUntilReported(cp, node);
});
afterAll(async () => {
  await node?.stop();
  for (const stop of stops) await stop();
  await cp?.stop();
});

test("F27: pods that were marked not ready in an outage return to their Service, and nothing restarts", async () => {
  await expect.poll(endpointsReady, PATIENT).toEqual([true, true]);
  const [containers, before] = [node.containers(), await identities()];
  expect(containers).toHaveLength(2);
  await node.link.cut();
  const since = await until(() => unreachableSince(cp, node.nodeName), "the node's taint", 60_000);
  await expect.poll(podsReady, SLOW).toEqual(["False", "False"]);
  await expect.poll(endpointsReady, SLOW).toEqual([false, false]);
  await until(() => Date.now() > since + 10_000, "twice the pods' toleration to pass");

  await node.link.restore();
  const restoredAt = performance.now();
  const secondsUntil = async (done: Promise<unknown>) =>
    done.then(() => Math.round((performance.now() - restoredAt) / 100) / 10);
  const [hubOnline, nodeReady, ready, inService] = await Promise.all(
    [
      node.hub.waitForLink("online"),
      node.waitUntilReady(),
      vi.waitFor(async () => expect(await podsReady()).toEqual(["True", "True"]), SLOW),
      vi.waitFor(async () => expect(await endpointsReady()).toEqual([true, true]), SLOW),
    ].map(secondsUntil),
  );
  console.log("Seconds after the link's return:", { hubOnline, nodeReady, podsReady: ready, inService });

  // Once this pod runs, kubelet has acted on all that the cloud had to say before it.
  await cp.admin.create(pod("newcomer", { nodeName: node.nodeName }));
  await waitUntilReported(cp, node);
  expect(node.containers().filter((each) => each.pod !== "newcomer")).toEqual(containers);
  expect(await identities()).toEqual(before);
  await expect.poll(endpointsReady, SLOW).toEqual([true, true]);
});
