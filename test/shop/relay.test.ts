import { expect, onTestFinished, test } from "vitest";
import { startController } from "../controller/rig.js";
import { poolFlags, startPool } from "../coordinator/pool.js";
import { heartbeatOf, relayFlags } from "../coordinator/relay-support.js";
import { deployReaders, startControlPlane, startNode, until, waitUntilRunning } from "../lab/index.js";

/** Short, but longer than the 15 s in which a killed leader is replaced, with a heartbeat on either side. */
const GRACE_SECONDS = 24;

function statesIn({ events }) {
  expect(events.filter(({ type }) => type === "ERROR")).toEqual([]);
  return events.filter(({ type }) => type !== "BOOKMARK").map(({ object }) => object);
}
const readyOf = ({ status }) => status.conditions.find(({ type }) => type === "Ready").status;

test("F28: a relayed node stays Ready for three grace periods through changes of leader, and its Lease stops with its kubelet", async () => {
  const cp = await startControlPlane({
    controllerManager: [`--node-monitor-grace-period=${GRACE_SECONDS}s`, "--node-monitor-period=1s"],
  });
  onTestFinished(() => cp.stop());
  const node = await startNode(cp, { powerOn: false, kubeletConfig: { nodeLeaseDurationSeconds: 8 } });
  onTestFinished(() => node.stop());
  const { nodeName, hub } = node;
  const pool = await startPool(cp, { size: 0, args: () => relayFlags(cp, node.hostAddress) });
  onTestFinished(() => pool.stop());
  const controller = await startController(cp);
  onTestFinished(() => controller.program.kill());
  const toEtcd = await node.reach(Number(new URL(pool.etcd.url).port));
  node.hubService.args.push(...poolFlags(pool.name, `http://${toEtcd.host}:${toEtcd.port}`));
  await node.powerOn();
  await node.waitUntilReady();
  await until(async () => (await hub.status()).pool.role === "leader", "the node's hub to lead");
  const peers = [await pool.add(), await pool.add()];

  const fromNow = `resourceVersion=0&fieldSelector=metadata.name%3D${nodeName}`;
  const nodes = await cp.admin.watch(`/api/v1/nodes?${fromNow}`);
  const leases = await cp.admin.watch(`/apis/coordination.k8s.io/v1/leases?${fromNow}`);
  const isTainted = async () =>
    ((await cp.admin.get(`/api/v1/nodes/${nodeName}`)).spec.taints ?? []).some(
      ({ key }) => key === "node.openyurt.io/unschedulable",
    );
  const heardAfter = (time: number) =>
    until(async () => (await heartbeatOf(cp, nodeName)).at > time, "a later heartbeat", 120_000);

  const cutAt = Date.now();
  await node.link.blackHole();
  await hub.waitForLink("relayed");
  await until(isTainted, "the taint of a delegated heartbeat");
  await waitUntilRunning(node, await deployReaders(cp, node, 1));

  const leader = await pool.leader(peers);
  await leader.hub.kill();
  const successor = await pool.leader(peers.filter((peer) => peer !== leader));
  await until(async () => (await hub.status()).cloud.leader === successor.nodeName, "the successor to relay");
  await heardAfter(Math.max(Date.now(), cutAt + 3 * GRACE_SECONDS * 1000));
  expect((await heartbeatOf(cp, nodeName)).delegated).toBe(true);
  const readiness = statesIn(nodes).map(readyOf);
  expect([...new Set(readiness)]).toEqual(["True"]);
  const beats = statesIn(leases).map(({ spec }) => Date.parse(spec.renewTime));
  const longestGap = Math.max(...beats.slice(1).map((beat, index) => beat - beats[index]));
  console.log(`The longest gap between heartbeats was ${longestGap} ms`);
  expect(longestGap).toBeLessThan(GRACE_SECONDS * 1000);

  await node.kubelet.kill();
  const stoppedAt = Date.now();
  await until(() => statesIn(nodes).map(readyOf).includes("Unknown"), "the node to be given up", 60_000);
  expect((await heartbeatOf(cp, nodeName)).at).toBeLessThanOrEqual(stoppedAt);
  expect((await hub.status()).cloud.state).toBe("relayed");

  node.kubelet.start();
  await node.link.restore();
  await hub.waitForLink("online");
  await until(async () => !(await isTainted()), "the taint to go with the mark");
  expect((await heartbeatOf(cp, nodeName)).delegated).toBe(false);
});
