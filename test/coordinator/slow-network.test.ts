import { randomBytes } from "node:crypto";
import { afterEach, expect, onTestFinished, test } from "vitest";
import { names } from "../hub/kubelet-requests.js";
import { type Site, until } from "../lab/index.js";
import { relayFlags } from "./relay-support.js";
import {
  addBehindNetwork,
  linkBytes,
  listAndWatch,
  poolForTest,
  problemsOf,
  SLICES,
  slice,
  stateOf,
  untilSource,
  usePoolCloud,
} from "./support.js";

const cloud = usePoolCloud();
afterEach(() => cloud.cp.admin.delete("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"));

/** Makes slices of 100 kB each, after compression. */
async function rollOut(prefix: string, count: number) {
  for (let index = 0; index < count; index++) {
    const object = slice(`${prefix}-${index}`, "10.0.0.1");
    object.metadata.annotations = { noise: randomBytes(100_000).toString("base64") };
    await cloud.cp.admin.apply(object);
  }
}

const list = ({ hub }: Site) => hub.request("GET", `${SLICES}?resourceVersion=0`);
const untilWarned = (site: Site) => until(async () => (await list(site)).headers.warning, "a Warning");
const untilProblem = (site: Site, code: string) => until(async () => (await problemsOf(site)).includes(code), code);
const untilCurrent = (site: Site) =>
  until(async () => {
    const { headers } = await list(site);
    return headers["x-edgehub-source"] === "pool" && !headers.warning;
  }, "a current answer from the pool");

test("a cut-off follower with 320 kbit/s to etcd gets every change once, and says so while it is behind", async () => {
  const pool = await poolForTest(cloud.cp, { size: 1 });
  const { site, network } = await addBehindNetwork(pool);
  const watcher = await listAndWatch(site, SLICES);
  await untilSource(site, "pool");
  await site.goOffline();

  network.slow({ bytesPerSecond: 40_000 });
  network.resetCounters();
  await rollOut("big", 5);
  await untilWarned(site);
  await untilProblem(site, "pool-slow");
  await watcher.untilEqualTo(cloud.cp);
  expect(watcher.watch.changes).toEqual([0, 1, 2, 3, 4].map((index) => `ADDED big-${index}`));
  expect([network.connections, network.bytesDown < 600_000]).toEqual([0, true]);
  await untilCurrent(site);
  await until(async () => !(await problemsOf(site)).includes("pool-slow"));
});

test("a follower that cannot keep up with the pool reads from the cloud, and says why", async () => {
  const pool = await poolForTest(cloud.cp, { size: 1 });
  const { site, network } = await addBehindNetwork(pool);
  const watcher = await listAndWatch(site, SLICES);
  await untilSource(site, "pool");

  network.slow({ bytesPerSecond: 15_000 });
  await rollOut("big", 15);
  await watcher.untilEqualTo(cloud.cp);
  expect(watcher.watch.changes).toHaveLength(15);
  await untilSource(site, "cloud");
  expect(await problemsOf(site)).toContain("pool-slow");
});

test("a cut-off follower gets a replica and a log that are larger than any of its connections to etcd carries", async () => {
  await rollOut("base", 8);
  const pool = await poolForTest(cloud.cp, { size: 1 });
  const { site, network } = await addBehindNetwork(pool);
  await site.goOffline();

  network.dropConnectionsAfter(250_000);
  await until(async () => (await list(site)).status === 200, "the list", 60_000);
  const watcher = await listAndWatch(site, SLICES);
  await rollOut("log", 6);
  await watcher.untilEqualTo(cloud.cp);
  expect(network.bytesDown).toBeLessThan(2 * 1_400_000);
});

test("a leader with 320 kbit/s to etcd keeps the lead, and does not call a replica current that is behind", async () => {
  const pool = await poolForTest(cloud.cp, { size: 0 });
  const { site: leader, network } = await addBehindNetwork(pool);
  await pool.leader();
  const follower = await pool.add();
  const watcher = await listAndWatch(follower, SLICES);
  await untilSource(follower, "pool");
  await follower.goOffline();

  network.slow({ bytesPerSecond: 40_000 });
  network.resetCounters();
  await rollOut("big", 5);
  await untilProblem(leader, "pool-slow-leader");
  await untilWarned(follower);
  await watcher.untilEqualTo(cloud.cp);
  await untilCurrent(follower);
  expect([network.connections, network.bytesUp < 650_000]).toEqual([0, true]);
});

test("a leader whose connections to etcd keep breaking carries on with its upload", async () => {
  await rollOut("base", 8);
  const pool = await poolForTest(cloud.cp, { size: 0 });
  const { network } = await addBehindNetwork(pool);
  await pool.leader();
  const follower = await pool.add();
  await follower.goOffline();

  network.slow({ bytesPerSecond: 400_000 });
  let brokenAt = 0;
  const answer = (async () => until(async () => (await list(follower)).status === 200, "the list", 60_000))();
  let isDone = false;
  void answer.finally(() => (isDone = true)).catch(() => {});
  await until(
    async () => {
      if (network.bytesUp - brokenAt < 250_000) return isDone;
      brokenAt = network.bytesUp;
      await network.cut();
      await network.restore();
      network.slow({ bytesPerSecond: 400_000 });
    },
    "the upload",
    70_000,
  );
  await answer;
  expect(network.connections).toBeGreaterThan(2);
  expect(network.bytesUp).toBeLessThan(2 * 800_000);
});

test("in a site that is split in two, each hub is current or warns, and all agree once it is healed", async () => {
  const { cp } = cloud;
  const pool = await poolForTest(cp, { size: 0, args: () => relayFlags(cp) });
  const { site: oldLeader, network: first } = await addBehindNetwork(pool);
  await pool.leader();
  const { site: isolated, network: second } = await addBehindNetwork(pool);
  const [linked, cutOff] = [await pool.add(), await pool.add()];
  const watchers = new Map();
  for (const site of pool.sites) watchers.set(site, await listAndWatch(site, SLICES));
  await untilSource(isolated, "pool");

  await Promise.all([first.blackHole(), second.blackHole()]);
  await until(async () => (await isolated.hub.status()).pool.role === "pending");
  await Promise.all([isolated.goOffline(), cutOff.link.cut()]);
  await cp.admin.apply(slice("split", "10.0.0.1"));
  expect(await pool.leader([linked, cutOff])).toBe(linked);
  for (const site of [oldLeader, linked, cutOff]) await watchers.get(site).untilEqualTo(cp);
  const stale = await list(isolated);
  expect([names(stale).includes("split"), stale.headers.warning]).toEqual([false, expect.stringMatching(/^299 /)]);
  for (const site of [oldLeader, isolated]) await untilProblem(site, "pool-etcd");

  // The half with etcd loses the cloud, so its copy is now older than the disk of a hub in the other half.
  await linked.link.cut();
  await untilWarned(linked);
  await untilWarned(cutOff);
  await cp.admin.apply(slice("later", "10.0.0.1"));
  await watchers.get(oldLeader).untilEqualTo(cp);

  await Promise.all([first.restoreNewConnectionsOnly(), second.restoreNewConnectionsOnly()]);
  expect(await pool.leader()).toBe(oldLeader);
  for (const { untilEqualTo, watch } of watchers.values()) {
    await untilEqualTo(cp);
    expect(watch.changes).toEqual(["ADDED split", "ADDED later"]);
  }
});

test("objects of 1 MB reach a cut-off follower, across a new base and a new leader", async () => {
  const { cp } = cloud;
  const path = "/api/v1/configmaps";
  const pool = await poolForTest(cp, { args: () => ["--pool-scope-resources", "/v1/configmaps"] });
  for (const { nodeName } of pool.sites) await cloud.allowAll(`system:node:${nodeName}`);
  const write = (name) => {
    const binaryData = { noise: randomBytes(1_000_000).toString("base64") };
    return cp.admin.apply({ apiVersion: "v1", kind: "ConfigMap", metadata: { name }, binaryData });
  };
  onTestFinished(() => cp.admin.delete("/api/v1/namespaces/default/configmaps"));
  const [leader, , follower] = pool.sites;
  await write("a");
  await follower.goOffline();
  // The hub has listed its own settings.
  const listedBefore = await linkBytes(follower, "configmaps", "list");
  const watcher = await listAndWatch(follower, path);
  for (const name of ["b", "a", "b", "c"]) await write(name);
  await watcher.untilEqualTo(cp);
  await leader.goOffline();
  await write("a");
  await watcher.untilEqualTo(cp);
  const [{ json }, { items }] = [await follower.hub.request("GET", path), await cp.admin.get(path)];
  expect(stateOf(json.items)).toEqual(stateOf(items));
  expect(json.items.map((item) => item.binaryData)).toEqual(items.map((item) => item.binaryData));
  expect(await linkBytes(follower, "configmaps", "list")).toBe(listedBefore);
});

test("the status of a pool's member has the present cause of an outage, and not the first", async () => {
  const [site] = (await poolForTest(cloud.cp, { size: 1 })).sites;
  const outage = async () => (await site.hub.status()).cloud;
  await site.goOffline();
  const { since } = await outage();
  await until(async () => (await outage()).cause === "refused");
  await site.link.blackHole();
  await until(async () => (await outage()).cause !== "refused");
  expect(await outage()).toMatchObject({ state: "offline", since });
});
