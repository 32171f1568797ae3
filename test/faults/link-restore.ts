/** A cloud that goes back to an old backup. Its clients' history forks, so the model's ledger cannot follow. */
import { isDeepStrictEqual } from "node:util";
import { expect } from "vitest";
import { AS_KUBELET, leaseOf, podsOf } from "../hub/kubelet-requests.js";
import { type ControlPlane, configMap, pod, type Site, until } from "../lab/index.js";
import { Reflector } from "../model/reflector.js";
import { Transport } from "../model/transport.js";
import { jsonWire } from "../model/wire.js";

export interface Restore {
  /** What the hub is doing while the cloud is restored. */
  hub: "online" | "cut off" | "down";
  /** The cloud has passed its old resourceVersion again before the hub sees it. */
  overtakes: boolean;
}

export const RESTORES: Restore[] = [
  { hub: "cut off", overtakes: true },
  { hub: "online", overtakes: false },
  { hub: "down", overtakes: true },
  { hub: "down", overtakes: false },
  { hub: "cut off", overtakes: false },
];

export async function expectRestoreFollowed(cp: ControlPlane, site: Site, restore: Restore): Promise<void> {
  const { nodeName, hub, link } = site;
  const kubelet = hub.withHeaders(AS_KUBELET);
  const create = (name: string) => cp.admin.create(pod(`${nodeName}-${name}`, { nodeName, labels: { nodeName } }));
  const path = "/api/v1/namespaces/default/pods";
  const statesAt = async (client, url) => jsonWire.list((await client.request("GET", url)).decoded).states;
  const informer = new Reflector(new Transport(hub.target, "informer"), { path, selector: `nodeName=${nodeName}` });
  async function expectCurrent(): Promise<void> {
    const wanted = await statesAt(cp.admin, podsOf(nodeName));
    const held = () => [...informer.store.keys()].sort().map((name) => informer.store.get(name));
    const what = () => `the informer to be current, with [${[...informer.store.keys()]}]`;
    await until(() => isDeepStrictEqual(held(), wanted), what, 60_000);
    expect(await statesAt(kubelet, `${podsOf(nodeName)}&resourceVersion=0`)).toEqual(wanted);
  }

  try {
    const metadata = { name: nodeName, namespace: "kube-node-lease" };
    const lease = await cp.admin.create({ apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata, spec: {} });
    await create("always");
    const deleted = await create("deleted-after-backup");
    const backup = await cp.snapshot();
    for (let index = 0; index < 60; index++) await cp.admin.create(configMap(`${nodeName}-lost-${index}`));
    await cp.admin.request("DELETE", `${path}/${deleted.metadata.name}?gracePeriodSeconds=0`);
    await create("made-after-backup");
    const renewed = await kubelet.request("PUT", leaseOf(nodeName), {
      body: { ...lease, spec: { holderIdentity: "a" } },
    });
    expect(renewed.status).toBe(200);
    await expectCurrent();

    const oldVersion = informer.version;
    if (restore.hub === "cut off") await site.goOffline();
    if (restore.hub === "down") await hub.stop();
    await cp.restore(backup);
    await create("made-after-restore");
    for (let index = 0; restore.overtakes && index < 150; index++)
      await cp.admin.create(configMap(`${nodeName}-later-${index}`));
    await link.restore();
    if (restore.hub === "down") await hub.restart();
    await expectCurrent();
    await site.byPreferredWay(() => create("made-last").then(expectCurrent));
    // The restored cloud has that version again, with another history before it. Each late client must list anew.
    for (let client = 0; restore.overtakes && client < 2; client++) {
      const query = `labelSelector=nodeName=${nodeName}&watch=true&timeoutSeconds=1&resourceVersion=${oldVersion}`;
      const late = await hub.request("GET", `${path}?${query}`, { headers: { accept: "application/json" } });
      expect(late.text).toContain('"code":410');
    }

    await site.goOffline();
    await hub.restart();
    await expectCurrent();
  } finally {
    await informer.stop();
  }
}
