/** One real node idles through the gateway, and then as long with the gateway gone. */
import { setTimeout as sleep } from "node:timers/promises";
import { GATEWAY_NAME } from "../../src/cloud/index.js";
import {
  type ControlPlane,
  configMap,
  KUBELET_HEADERS,
  type LabNode,
  secret,
  startControlPlane,
  startGateway,
  startNode,
  waitForGateway,
  waitUntilReported,
} from "../../test/lab/index.js";
import { KUBELET_ARGS, startPods } from "./full-node.js";
import { scaled, startCounting, type Traffic, trafficRow } from "./link-traffic.js";

const PODS = 100;
const TARGET = 5;
/** Kubelet sends its last events and status reports, and the watches have resumed, within this time. */
const SETTLE_MS = 20_000;
/** Kubelet renews a pod's token every 48 minutes. */
const TOKEN_ROUNDS_PER_HOUR = 60 / 48;
const TOKEN_SAMPLES = 10;

/**
 * What an hour costs: the sample, and the tokens' renewals, which it is too short to hold. It also misses the renewals
 * of watches, which only a direct link pays for. The last part is one reconnection.
 */
async function hourOf(cp: ControlPlane, node: LabNode, minutes: number): Promise<Traffic[]> {
  const { link, hub, nodeName } = node;
  await link.cut();
  await hub.waitForLink("offline");
  const reopened = await startCounting(link);
  await link.restore();
  await hub.waitForLink("online");
  await sleep(SETTLE_MS);
  const reconnection = await reopened();

  const idle = await startCounting(link);
  for (let minute = 0; minute < minutes; minute++) {
    // A watch gets bookmarks only while its resource changes, as each does in a real cluster.
    for (const make of [configMap, secret]) await cp.admin.apply(make("elsewhere", { minute: String(Date.now()) }));
    await sleep(60_000);
  }
  const sample = scaled(await idle(), 60 / minutes);

  const { items } = await cp.admin.get(`/api/v1/pods?fieldSelector=spec.nodeName=${nodeName}&limit=${TOKEN_SAMPLES}`);
  const renewed = await startCounting(link);
  for (const { metadata } of items) {
    const boundObjectRef = { apiVersion: "v1", kind: "Pod", name: metadata.name, uid: metadata.uid };
    const body = { apiVersion: "authentication.k8s.io/v1", kind: "TokenRequest", spec: { boundObjectRef } };
    const path = "/api/v1/namespaces/default/serviceaccounts/reader/token";
    const answer = await hub.request("POST", path, { headers: KUBELET_HEADERS, body });
    if (answer.status !== 201) throw new Error(`A token was refused: ${answer.text}`);
  }
  // The hub goes on to ask who each token's user is.
  await sleep(1_000);
  return [sample, scaled(await renewed(), (TOKEN_ROUNDS_PER_HOUR * PODS) / items.length), reconnection];
}

export async function idleRows(minutes: number): Promise<string[][]> {
  const cp = await startControlPlane();
  const gateway = await startGateway(cp, { hosts: [GATEWAY_NAME] });
  let node: LabNode | undefined;
  try {
    await cp.admin.applyFile(new URL("../../deploy/hub-rbac.yaml", import.meta.url));
    const hubEnv: Record<string, string> = {};
    node = await startNode(cp, { kubeletArgs: KUBELET_ARGS, hubEnv, powerOn: false });
    hubEnv.EDGEHUB_GATEWAY_ADDR = `${node.link.host}:${(await node.link.alsoTo(gateway.port)).port}`;
    await node.powerOn();
    await waitForGateway(node.hub, "in-use");
    console.error(`Starting ${PODS} pods`);
    await startPods(cp, node, PODS);
    await waitUntilReported(cp, node);
    await sleep(SETTLE_MS);
    console.error(`Idling for ${minutes} min each way`);
    const through = await hourOf(cp, node, minutes);
    const { gateway: status } = await node.hub.status();
    if (status.state !== "in-use" || Date.now() - Date.parse(status.since) < minutes * 60_000)
      throw new Error("The hub left the gateway during the sample.");
    await gateway.kill();
    await waitForGateway(node.hub, "direct");
    const direct = await hourOf(cp, node, minutes);
    const sum = ([a, b]: Traffic[]) => ({ bytes: a.bytes + b.bytes, packets: a.packets + b.packets });
    const parts = ["Of that, heartbeats and bookmarks", "Of that, renewed tokens", "One reconnection of that node"];
    return [
      trafficRow(`An idle node with ${PODS} pods, for an hour`, sum(through), sum(direct), {
        text: `1/${TARGET}`,
        maxBytes: sum(direct).bytes / TARGET,
      }),
      ...parts.map((part, at) => trafficRow(part, through[at], direct[at])),
    ];
  } finally {
    await Promise.all([node?.stop(), gateway.stop()]);
    await cp.stop();
  }
}
