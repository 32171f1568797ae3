import { setTimeout as sleep } from "node:timers/promises";
import type { Client, ControlPlane } from "../lab/index.js";

/** The stock controllers, in a hurry, and evicting for as long as one node is healthy. */
export const SHORT_GRACE = [
  "--node-monitor-period=1s",
  "--node-monitor-grace-period=8s",
  "--node-eviction-rate=100",
  "--unhealthy-zone-threshold=1",
];

/** Says that a node is Ready and renews its Lease, as kubelet would, until the returned function is called. */
export async function startHeartbeats(cp: ControlPlane, nodeName: string, through: Client) {
  const path = `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${nodeName}`;
  const metadata = { name: nodeName, namespace: "kube-node-lease" };
  await cp.admin.create({ apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata });
  const nodePath = `/api/v1/nodes/${nodeName}`;
  const reportReady = () => {
    const ready = { type: "Ready", status: "True", lastHeartbeatTime: new Date() };
    return cp.admin.patch(`${nodePath}/status`, { status: { conditions: [ready] } }, "strategic");
  };
  await reportReady();
  let beating = true;
  const renew = async () => {
    const spec = { holderIdentity: nodeName, renewTime: new Date().toISOString().replace("Z", "000Z") };
    const body = { ...(await through.request("GET", path)).json, spec };
    const { headers } = await through.request("PUT", path, { body });
    if (headers["x-edgehub-source"] === "cache") return;
    // As kubelet would, after a pause on a busy machine has had the node given up.
    const { conditions } = (await cp.admin.get(nodePath)).status;
    if (conditions.find(({ type }) => type === "Ready").status !== "True") await reportReady();
  };
  const done = (async () => {
    while (beating) await Promise.allSettled([renew(), sleep(1000)]);
  })();
  return () => {
    beating = false;
    return done;
  };
}

/** When Kubernetes began to count down the node's pods, in whole seconds. Nothing if it has not. */
export async function unreachableSince(cp: ControlPlane, nodeName: string): Promise<number | undefined> {
  const { spec } = await cp.admin.get(`/api/v1/nodes/${nodeName}`);
  const taint = spec.taints?.find(({ key, effect }) => key.endsWith("/unreachable") && effect === "NoExecute");
  return taint && Date.parse(taint.timeAdded);
}
