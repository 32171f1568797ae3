/** Many Services whose slices keep changing, and clients that watch them as kube-proxy does. */
import { setTimeout as sleep } from "node:timers/promises";
import {
  type Client,
  type ControlPlane,
  endpointSlice,
  PROTOBUF,
  service,
  until,
  type Watch,
} from "../../test/lab/index.js";

const CHANGES_PER_SECOND = 10;
export const RESOURCES = {
  services: "/api/v1/services",
  "endpointslices.discovery.k8s.io": "/apis/discovery.k8s.io/v1/endpointslices",
};
/** The headers that kube-proxy sends. */
const HEADERS = { accept: PROTOBUF, "accept-encoding": "gzip" };

/** The mark comes back in the event's bytes, whatever their encoding. */
function sliceOf(index: number, mark = "") {
  const endpoints = [1, 2, 3].map((pod) => ({
    addresses: [`10.${pod}.${index >> 8}.${index & 255}`],
    conditions: { ready: true },
    nodeName: `edge-${pod}`,
    targetRef: { kind: "Pod", namespace: "default", name: `app-${index}-${pod}`, uid: crypto.randomUUID() },
  }));
  return endpointSlice(`app-${index}`, `app-${index}`, endpoints, { annotations: { mark } });
}

/** Lists and watches both resources. Returns the watch of the slices. */
async function inform(client: Client, version: string): Promise<Watch> {
  const watches: Watch[] = [];
  for (const path of Object.values(RESOURCES)) {
    const { status } = await client.request("GET", `${path}?resourceVersion=0`, { headers: HEADERS });
    if (status !== 200) throw new Error(`${path} was answered ${status}`);
    watches.push(
      await client.watch(`${path}?allowWatchBookmarks=true&resourceVersion=${version}`, { headers: HEADERS }),
    );
  }
  return watches[1];
}

/** When each change reached the watcher, by its number. */
function arrivals(watch: Watch): Map<number, number> {
  const times = new Map<number, number>();
  watch.events.push = (event: Buffer) => {
    const mark = /change-(\d+)-end/.exec(event.toString("latin1"));
    if (mark) times.set(Number(mark[1]), performance.now());
    return times.size;
  };
  return times;
}

export async function createServices(cp: ControlPlane, count: number): Promise<void> {
  for (let index = 0; index < count; index++)
    await Promise.all([cp.admin.create(service(`app-${index}`)), cp.admin.create(sliceOf(index))]);
}

/** Resolves once every client has every change, with the times at which each was sent and received. */
export async function churn(cp: ControlPlane, clients: Client[], services: number, changes: number) {
  const version = (await cp.admin.get("/api/v1/services?limit=1")).metadata.resourceVersion;
  const received = await Promise.all(clients.map(async (client) => arrivals(await inform(client, version))));
  const sentAt: number[] = [];
  for (let change = 0; change < changes; change++) {
    sentAt.push(performance.now());
    await Promise.all([
      cp.admin.apply(sliceOf(change % services, `change-${change}-end`)),
      sleep(1000 / CHANGES_PER_SECOND),
    ]);
  }
  await until(() => received.every((times) => times.size === changes), "every watcher to have every change");
  return { sentAt, received };
}
