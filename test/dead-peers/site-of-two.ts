import { isDeepStrictEqual } from "node:util";
import { expect } from "vitest";
import { poolFlags } from "../coordinator/pool.js";
import { HUB_RBAC } from "../filters/rig.js";
import {
  type Json,
  type LabNode,
  type Link,
  pod,
  readyAt,
  SiteNetwork,
  service,
  startControlPlane,
  startEtcd,
  startNode,
  until,
} from "../lab/index.js";

const SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const ENDPOINTS = "/api/v1/namespaces/default/endpoints";
const WEB_SERVER = "echo up > /tmp/index.html; exec httpd -f -p 8080 -h /tmp";

export const soon = <Value>(read: () => Value, timeout = 60_000) => expect.poll(read, { timeout, interval: 100 });

/** The ready endpoints of an EndpointSlice or an Endpoints object, each as `[pod, address]`. */
export function readyIn({ endpoints, subsets }: Json): [string, string][] {
  return [
    ...(endpoints ?? []).filter((it: Json) => it.conditions.ready).map((it: Json) => ({ ip: it.addresses[0], ...it })),
    ...(subsets ?? []).flatMap((it: Json) => it.addresses ?? []),
  ].flatMap(({ targetRef, ip }) => (targetRef ? [[targetRef.name, ip]] : []));
}

/** Follows both resources through a node's hub, as its clients do. */
export async function followEndpoints({ hub }: LabNode) {
  const watches = [await hub.watch(SLICES), await hub.watch(ENDPOINTS)];
  const objectsOf = ({ events }: Json) => events.filter(({ type }) => type !== "BOOKMARK").map(({ object }) => object);
  const latest = (watch: Json) => [...new Map(objectsOf(watch).map((it: Json) => [it.metadata.name, it])).values()];
  return {
    /** The pods that are ready now, in the slices and in the Endpoints. */
    pods: () => watches.map((watch) => podsIn(latest(watch))),
    /** Every object that was sent. */
    sent: (): Json[] => watches.flatMap(objectsOf),
    areOpen: () => watches.every(({ ended }) => !ended),
    close() {
      for (const watch of watches) watch.close();
    },
    /** Drops what was sent, but for the latest state of each object. */
    forget() {
      for (const watch of watches) watch.events.splice(0, watch.events.length, ...latest(watch).map(asEvent));
    },
  };
}

const asEvent = (object: Json) => ({ type: "ADDED", object });

function podsIn(objects: Json[]): string[] {
  return objects
    .flatMap(readyIn)
    .map(([name]) => name)
    .sort();
}

/** As `followEndpoints(node).pods()`, from lists. */
export async function listedPods({ hub }: LabNode): Promise<string[][]> {
  return Promise.all([SLICES, ENDPOINTS].map(async (path) => podsIn((await hub.request("GET", path)).json.items)));
}

export const ALL = Array(2).fill(["db-far", "web-far", "web-near"]);
export const WITHOUT_FAR = Array(2).fill(["db-far", "web-near"]);

export type SiteOfTwo = Awaited<ReturnType<typeof startSiteOfTwo>>;

/** Two real nodes in a pool with its own etcd. The Service `web` has a pod on each, and `db` only one, on `far`. */
export async function startSiteOfTwo(cleanups: (() => unknown)[]) {
  const cp = await startControlPlane({ controllerManager: true });
  cleanups.push(() => cp.stop());
  await cp.admin.applyFile(HUB_RBAC);
  const [etcd, siteNetwork] = [await startEtcd(), await SiteNetwork.create()];
  cleanups.push(() => Promise.all([etcd.kill(), siteNetwork.remove()]));
  const [nodes, waysToEtcd]: [LabNode[], Link[]] = [[], []];
  for (const nodeName of ["near", "far"]) {
    const node = await startNode(cp, { nodeName, siteNetwork, powerOn: false });
    cleanups.push(() => node.stop());
    const way = await node.reach(Number(new URL(etcd.url).port));
    node.hubService.args.push(...poolFlags("two", `http://${way.host}:${way.port}`));
    nodes.push(node);
    waysToEtcd.push(way);
  }
  const [near, far] = nodes;
  await Promise.all(nodes.map((node) => node.powerOn().then(() => node.waitUntilReady())));
  for (const [app, places] of Object.entries({ web: nodes, db: [far] })) {
    await cp.admin.create(service(app, { spec: { selector: { app }, ports: [{ port: 80, targetPort: 8080 }] } }));
    const container = { readinessProbe: readyAt("/", 8080) };
    for (const { nodeName } of places)
      await cp.admin.create(pod(`${app}-${nodeName}`, { nodeName, labels: { app }, script: WEB_SERVER, container }));
  }
  const seen = await until(
    async () => (await listedPods(near)) && followEndpoints(near),
    "the right to read endpoints",
  );
  await until(() => isDeepStrictEqual(seen.pods(), ALL), "the pods to be in their Services", 120_000);
  return {
    cp,
    near,
    far,
    seen,
    waysToEtcd,
    status: async () => (await near.hub.status()).deadPeers,
    async goOffline() {
      await Promise.all(nodes.map(({ link }) => link.cut()));
      await near.hub.waitForLink("offline");
    },
  };
}
