// Memory, sockets and disk must level off under churn, outages and careless clients. Linux only.
// Usage: npm run bench -- soak [MINUTES]
import type { Socket } from "node:net";
import { loadavg } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { podsOf } from "../test/hub/kubelet-requests.js";
import {
  clusterRoleBinding,
  KUBELET_HEADERS,
  serviceAccount,
  startControlPlane,
  startSite,
  until,
} from "../test/lab/index.js";
import { Reflector } from "../test/model/reflector.js";
import { Transport } from "../test/model/transport.js";
import { abandonWatch, neverRead, postReview } from "../test/proxy/limits/bad-clients.js";
import { Churn } from "./soak/churn.js";
import { GAUGES, HEAP_REPORT_ENV } from "./soak/gauges.js";
import { levelling } from "./soak/level.js";

const minutes = Number(process.argv[2] ?? 30);
if (!Number.isInteger(minutes) || minutes < 3) throw new Error("Give the soak a whole number of minutes, 3 or more.");

/** Every minute has the same load, so anything that keeps growing is a leak. Thirty minutes make 10,000 of each. */
const EACH_MINUTE = { watches: 334, reviews: 334, churnSteps: 50 };
const MINUTE_MS = 60_000;
const OUTAGE = { fromMs: 20_000, forMs: 8_000 };
/** The rest of the minute is for work that the outage delayed. */
const WORK_MS = 52_000;
const CONFIG_MAPS = "/api/v1/namespaces/default/configmaps";
const SLICES = "/apis/discovery.k8s.io/v1/endpointslices";

const cp = await startControlPlane();
const site = await startSite(cp, { env: HEAP_REPORT_ENV });
const { hub, link } = site;
await cp.admin.apply(serviceAccount("default"));
await cp.admin.apply(
  clusterRoleBinding("soak", "cluster-admin", [{ kind: "User", name: `system:node:${site.nodeName}` }]),
);
await until(async () => (await site.direct.request("GET", CONFIG_MAPS)).status === 200, "the node's rights");

const churn = new Churn(cp.admin, site);
const slices = new Reflector(new Transport(hub.target, "kube-proxy"), { path: SLICES, protobuf: true });
const pods = await hub.watch(`${podsOf(site.nodeName)}&timeoutSeconds=${minutes * 600}`, { headers: KUBELET_HEADERS });
const SHARED = [`${SLICES}?`, `${podsOf(site.nodeName)}&`];
const stalled: Socket[] = [];
const done = { watches: 0, begun: 0, reviews: 0, reviewed: 0 };

async function paced(count: number, job: () => Promise<void>): Promise<void> {
  const start = performance.now();
  for (let index = 0; index < count; index++) {
    await sleep(Math.max(0, start + (index * WORK_MS) / count - performance.now()));
    await job();
  }
}

/** Most have a selector that no one has used, and so a view of their own, until the limit on views is reached. */
async function abandonOne(): Promise<void> {
  const index = done.watches++;
  const path = SHARED[index % 11] ?? `${CONFIG_MAPS}?labelSelector=n%3D${index}&`;
  const status = await abandonWatch(hub.ports.proxy, `${path}watch=true&resourceVersion=0`, index);
  if (status === 200) done.begun++;
}

async function reviewOne(): Promise<void> {
  if ((await postReview(hub, done.reviews++)) === 201) done.reviewed++;
}

async function outage(minute: number): Promise<void> {
  await sleep(OUTAGE.fromMs);
  await (minute % 2 === 0 ? link.cut() : link.blackHole());
  await sleep(OUTAGE.forMs);
  await link.restore();
}

try {
  const series: number[][] = GAUGES.map(() => []);
  const holders = await Promise.all(SHARED.map((path) => hub.watch(`${path}resourceVersion=0`)));
  await churn.fillWindows();
  for (const holder of holders) holder.close();
  const startedAt = performance.now();
  console.log(`Minute, ${GAUGES.map(({ name }) => `"${name}"`).join(", ")}, Load`);
  for (let minute = 1; minute <= minutes; minute++) {
    stalled.push(await neverRead(hub.ports.proxy, `${CONFIG_MAPS}?watch=true`));
    await Promise.all([
      paced(EACH_MINUTE.watches, abandonOne),
      paced(EACH_MINUTE.reviews, reviewOne),
      paced(EACH_MINUTE.churnSteps, () => churn.step()),
      outage(minute),
      sleep(MINUTE_MS),
    ]);
    for (const [at, { read }] of GAUGES.entries()) series[at].push(await read(hub));
    console.log([minute, ...series.map((values) => values[minute - 1].toFixed(1)), loadavg()[0].toFixed(1)].join(", "));
  }

  // A hub that served nothing would be level too.
  const newest = (await cp.admin.get(SLICES)).items.map(({ metadata }) => Number(metadata.resourceVersion));
  await until(() => slices.version >= Math.max(...newest), "the informer to be current");
  if (pods.ended) throw new Error("Kubelet's watch did not last.");
  if (done.begun < done.watches / 2 || done.reviewed < done.reviews / 2)
    throw new Error(`Too little was served: ${JSON.stringify(done)}`);

  // On a busy machine a minute's work takes longer than that.
  const took = Math.round((performance.now() - startedAt) / MINUTE_MS);
  console.log(
    `\n${took} minutes, ${minutes} outages, ${churn.changes} changes, ${stalled.length} readers that never read,`,
  );
  console.log(
    `${done.watches} abandoned watches (${done.begun} begun), ${done.reviews} reviews (${done.reviewed} answered).\n`,
  );
  console.log(
    "| Mean of | First third | Middle third | Last third | Allowed | |\n| --- | --- | --- | --- | --- | --- |",
  );
  for (const [at, { name, share, slack }] of GAUGES.entries()) {
    const { thirds, allowed, isLevel } = levelling(series[at], share, slack);
    const cells = [...thirds, allowed].map((value) => value.toFixed(1));
    console.log(`| ${name} | ${cells.join(" | ")} | ${isLevel ? "level" : "GROWS"} |`);
    if (!isLevel) process.exitCode = 1;
  }
} finally {
  for (const socket of stalled) socket.destroy();
  await slices.stop();
  await site.stop();
  await cp.stop();
}
