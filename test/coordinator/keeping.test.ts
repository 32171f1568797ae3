import { randomBytes } from "node:crypto";
import { expect, onTestFinished, test } from "vitest";
import { AS_KUBELET, names } from "../hub/kubelet-requests.js";
import { restartApiServerSlowly, type Site, service, throttle, until } from "../lab/index.js";
import {
  addBehindNetwork,
  headOf,
  listAndWatch,
  poolForTest,
  problemsOf,
  SERVICES,
  SLICES,
  slice,
  untilSource,
  usePoolCloud,
} from "./support.js";

const KUBERNETES = "/api/v1/namespaces/default/services/kubernetes";
const cloud = usePoolCloud();

/** Gives the cluster a new name. */
async function makeServiceAgain() {
  const { admin } = cloud.cp;
  const old = (await admin.get(KUBERNETES)).metadata.uid;
  await admin.delete(KUBERNETES);
  await until(async () => (await admin.get(KUBERNETES)).metadata.uid !== old);
}

test("hubs that joined before and after the Service default/kubernetes was made again are one pool", async () => {
  const { cp } = cloud;
  await cp.admin.apply(service("till"));
  const pool = await poolForTest(cp, { size: 2 });
  const [first, early] = pool.sites;
  const watcher = await listAndWatch(early, SERVICES);
  await untilSource(early, "pool");
  await early.goOffline();
  await makeServiceAgain();

  const late = await pool.add();
  await until(async () => (await late.hub.request("GET", SERVICES)).status === 200);
  await late.goOffline();
  const watchers = [watcher, await listAndWatch(late, SERVICES)];
  const reachesAll = async (name) => {
    await cp.admin.apply(service(name));
    for (const { untilEqualTo } of watchers) await untilEqualTo(cp);
  };
  await reachesAll("under-the-first-leader");

  // A leader that knows only a third name, and an etcd that has lost every other.
  await first.goOffline();
  await pool.etcd.restore();
  await makeServiceAgain();
  await pool.add();
  await reachesAll("under-a-new-leader");

  for (const site of [early, late]) await until(async () => !(await problemsOf(site)).includes("pool-cluster"));
  for (const { watch } of watchers) expect(watch.events.filter(({ type }) => type === "ERROR")).toEqual([]);
  for (const { hub } of pool.sites) expect(hub.logs).not.toContain("resetting the cache");
});

test("a 403 from a starting API server does not keep a follower from the pool in the next outage", async () => {
  const { cp } = cloud;
  const pool = await poolForTest(cp, { size: 2 });
  const [leader, follower] = pool.sites;
  await listAndWatch(leader, SLICES);
  await until(() => headOf(pool, "endpointslices"));
  // Only the follower sees a server start.
  const steady = await cp.addApiServer();
  onTestFinished(() => steady.kill());
  await follower.goOffline();
  leader.link.targetPort = steady.port;
  await leader.goOffline();
  await leader.goOnline();
  await pool.leader();
  const start = await restartApiServerSlowly(cp);
  await follower.goOnline();
  await follower.hub.request("GET", `${SLICES}?resourceVersion=0`);
  await follower.goOffline();
  await start.release();

  await cp.admin.apply(slice("after-the-start", "10.0.0.1"));
  await until(async () => (await follower.hub.request("GET", SLICES)).text.includes("after-the-start"));
});

test("a 429 on a hub's own checks fails no list of a pool-scoped resource", async () => {
  const pool = await poolForTest(cloud.cp, { size: 2 });
  await Promise.all(pool.sites.map((site) => site.goOffline()));
  const storm = await throttle(cloud.cp, { verbs: ["list"], resources: ["services"] });
  try {
    for (const site of pool.sites) {
      await site.goOnline();
      expect((await site.hub.request("GET", `${SLICES}?resourceVersion=0`)).status).toBe(200);
    }
  } finally {
    await storm.release();
  }
});

test("after a restore of the cloud, a cut-off follower keeps its view until the new one has arrived", async () => {
  const { cp } = cloud;
  const backup = await cp.snapshot();
  const pool = await poolForTest(cp, { size: 1 });
  const { site, network } = await addBehindNetwork(pool);
  const list = ({ hub }: Site) => hub.request("GET", `${SLICES}?resourceVersion=0`, { headers: AS_KUBELET });
  const watcher = await listAndWatch(site, SLICES);
  for (let index = 0; index < 60; index++) await cp.admin.apply(slice("undone", `10.0.1.${index + 1}`));
  await watcher.untilEqualTo(cp);
  await list(site);
  await site.goOffline();

  // The heads get through, and the copy does not.
  network.stallAnswersAbove(20_000);
  await pool.sites[0].goOffline();
  await cp.restore(backup);
  const big = slice("redone", "10.0.0.1");
  big.metadata.annotations = { noise: randomBytes(100_000).toString("base64") };
  await cp.admin.apply(big);
  const { connections } = network;
  await pool.sites[0].goOnline();
  await until(async () => (await headOf(pool, "endpointslices")).restored);
  await until(() => network.connections > connections || watcher.watch.events.some(({ type }) => type === "ERROR"));
  await network.cut();
  await site.hub.restart();
  const kept = await list(site);
  expect([kept.status, kept.headers.warning]).toEqual([200, expect.stringMatching(/^299 /)]);

  await network.restore();
  await until(async () => names(await list(site)).includes("redone"));
  expect(names(await list(site))).not.toContain("undone");
});
