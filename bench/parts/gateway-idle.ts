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
/** Kubelet renews a pod's token every 48 minutes, and the hub each watch every 22.5 on average. */
const PER_HOUR = { tokenRounds: 60 / 48, watchRounds: 60 / 22.5 };
const TOKEN_SAMPLES = 10;

/** What an hour costs: the sample, and the renewals that it was too short to hold. */
async function hourOf(cp: ControlPlane, node: LabNode, minutes: number): Promise<Traffic[]> {
  const { link, hub, nodeName } = node;
  // A new connection opens every watch again, which costs a little more than renewing each.
  await link.cut();
  await hub.waitForLink("offline");
  const reopened = await startCounting(link);
  await link.restore();
  await hub.waitForLink("online");
  await sleep(SETTLE_MS);
  const watches = scaled(await reopened(), PER_HOUR.watchRounds);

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
  return [sample, watches, scaled(await renewed(), (PER_HOUR.tokenRounds * PODS) / items.length)];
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
    const sum = (parts: Traffic[]) =>
      parts.reduce((a, b) => ({ bytes: a.bytes + b.bytes, packets: a.packets + b.packets }));
    const parts = ["Of that, heartbeats and bookmarks", "Renewed watches", "Renewed tokens"];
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
