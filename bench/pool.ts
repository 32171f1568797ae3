// Link bytes of a pool beside one hub and one direct node, all under the same churn.
// Usage: npm run bench -- pool [hubs] [services] [changes]
import { cpus } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { startPool } from "../test/coordinator/pool.js";
import {
  Client,
  endpointSlice,
  mustRun,
  PROTOBUF,
  service,
  startControlPlane,
  startLink,
  startSite,
  until,
  type Watch,
} from "../test/lab/index.js";

const TARGET_RATIO = 1.5;
const OPENYURT_MB = 370;
const CHANGES_PER_SECOND = 10;
const OUTAGE_SECONDS = 30;
const RESOURCES = {
  services: "/api/v1/services",
  "endpointslices.discovery.k8s.io": "/apis/discovery.k8s.io/v1/endpointslices",
};
/** The headers that kube-proxy sends. */
const HEADERS = { accept: PROTOBUF, "accept-encoding": "gzip" };

const [hubs = 10, services = 1_000, changes = 600] = process.argv.slice(2).map(Number);
if (![hubs - 1, services, changes].every((count) => Number.isInteger(count) && count > 0)) {
  console.error("Give the hubs (at least 2), Services and changes as whole numbers, such as 10 1000 600.");
  process.exit(1);
}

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

async function megabytes(pid: number | undefined): Promise<number> {
  return Math.round(Number(await mustRun("ps", ["-o", "rss=", "-p", String(pid)])) / 1024);
}

const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
const kilobytes = (bytes: number) => `${Math.round(bytes / 1000)} kB`;

const cp = await startControlPlane();
await cp.admin.applyFile(new URL("../deploy/hub-rbac.yaml", import.meta.url));
for (let index = 0; index < services; index++) {
  await Promise.all([cp.admin.create(service(`app-${index}`)), cp.admin.create(sliceOf(index))]);
}
const pool = await startPool(cp, { size: 1 });
while (pool.sites.length < hubs) await pool.add();
const [leader, lone, directLink] = [await pool.leader(), await startSite(cp), await startLink(cp.port)];
try {
  const followers = pool.sites.filter((site) => site !== leader);
  const direct = new Client({ ...lone.direct.target, url: directLink.url });
  const links = [[directLink], [lone.link], pool.sites.map(({ link }) => link)];
  const wireBytes = () => links.map((group) => sum(group.map((link) => link.bytes)));
  const before = wireBytes();

  const version = (await cp.admin.get("/api/v1/services?limit=1")).metadata.resourceVersion;
  const clients = [direct, lone.hub, ...followers.map(({ hub }) => hub), leader.hub];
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

  const wire = wireBytes().map((bytes, index) => bytes - before[index]);
  const resourceBytes = async ({ hub }: typeof lone) =>
    sum(
      await Promise.all(Object.keys(RESOURCES).map((resource) => hub.metric("edgehub_link_bytes_total", { resource }))),
    );
  const [one, all] = [await resourceBytes(lone), sum(await Promise.all(pool.sites.map(resourceBytes)))];
  const delay = (group: Map<number, number>[]) => {
    const ms = group.flatMap((times) => [...times].map(([change, at]) => at - sentAt[change])).sort((a, b) => a - b);
    return [0.5, 0.99].map((share) => `${Math.round(ms[Math.floor(ms.length * share)])} ms`).join(" | ");
  };

  console.log(`\n${services} Services and slices, ${changes} changes. ${cpus().length} x ${cpus()[0].model}\n`);
  console.log("| Setup | Bytes of these resources | All bytes on the links | Delay, median | Delay, 99% |");
  console.log("| --- | --- | --- | --- | --- |");
  console.log(`| One direct node | | ${kilobytes(wire[0])} | ${delay(received.slice(0, 1))} |`);
  console.log(`| One hub | ${kilobytes(one)} | ${kilobytes(wire[1])} | ${delay(received.slice(1, 2))} |`);
  console.log(
    `| ${hubs} hubs in a pool | ${kilobytes(all)} | ${kilobytes(wire[2])} | ${delay(received.slice(2, -1))} |`,
  );
  const verdict = all / one <= TARGET_RATIO ? "met" : "MISSED";
  console.log(`\nThe pool to one hub: ${(all / one).toFixed(2)}. Target, at most ${TARGET_RATIO}: ${verdict}`);
  console.log(
    `All bytes: ${Math.round(100 * (1 - wire[2] / (hubs * wire[0])))}% less than ${hubs} times the direct node's`,
  );
  console.log(
    `etcd: ${await megabytes(pool.etcd.pid)} MB resident. OpenYurt publishes ${OPENYURT_MB} MB for its coordinator`,
  );

  const memory = async () => `${await megabytes(followers[0].hub.pid)} MB`;
  console.log(`A hub alone: ${await megabytes(lone.hub.pid)} MB. The leader: ${await megabytes(leader.hub.pid)} MB`);
  const samples = [await memory()];
  await pool.etcd.kill();
  for (let third = 0; third < 3; third++) samples.push(await sleep(OUTAGE_SECONDS * 1000).then(memory));
  console.log(`A follower, with etcd and then every ${OUTAGE_SECONDS} s without: ${samples.join(", ")}`);
} finally {
  await Promise.all([pool.stop(), lone.stop(), directLink.stop()]);
  await cp.stop();
}
