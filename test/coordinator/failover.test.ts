import { expect, test } from "vitest";
import { names } from "../hub/kubelet-requests.js";
import { until } from "../lab/index.js";
import {
  headOf,
  linkBytes,
  listAndWatch,
  poolForTest,
  SLICES,
  slice,
  stateOf,
  untilSource,
  usePoolCloud,
} from "./support.js";

const REPLACED_WITHIN_MS = 15_000;
/** A list of more than this came over the link: the check of a node's rights reads only the first object. */
const BALLAST = "x".repeat(50_000);
const cloud = usePoolCloud();

async function poolWithWatchers() {
  await cloud.cp.admin.apply(slice("a", "10.0.0.1"));
  const big = slice("z", "10.0.0.1");
  await cloud.cp.admin.apply({ ...big, metadata: { ...big.metadata, annotations: { BALLAST } } });
  const pool = await poolForTest(cloud.cp);
  const watchers = new Map();
  for (const site of pool.sites) watchers.set(site, await listAndWatch(site, SLICES));
  const made = [];
  const change = async (name) => {
    await cloud.cp.admin.apply(slice(name, "10.0.0.1"));
    made.push(`ADDED ${name}`);
  };
  const allEqual = async (sites = pool.sites) => {
    for (const site of sites) await watchers.get(site).untilEqualTo(cloud.cp);
  };
  return { pool, watchers, made, change, allEqual };
}

const listed = (site) => linkBytes(site, "endpointslices.discovery.k8s.io", "list");

test("a leader that is cut off, frozen, killed or stopped is replaced within 15 s, and no watcher misses an event", async () => {
  const { pool, watchers, made, change, allEqual } = await poolWithWatchers();
  const first = await pool.leader();
  const { line } = await until(() => headOf(pool, "endpointslices"));
  const without = (site) => pool.sites.filter((other) => other !== site);
  const successorOf = async (old, name) => {
    await change(`${name}-before`);
    const next = await pool.leader(without(old), REPLACED_WITHIN_MS);
    await change(`${name}-after`);
    await allEqual(without(old));
    for (const site of without(old)) if (site !== next) await untilSource(site, "pool");
    return next;
  };

  await first.goOffline();
  const second = await successorOf(first, "cut");
  await allEqual();
  await first.goOnline();

  // It wakes with events in its socket that its successor has written long since.
  second.hub.signal("SIGSTOP");
  const third = await successorOf(second, "frozen");
  const version = Number((await cloud.cp.admin.get(slice("frozen-after", ""))).metadata.resourceVersion);
  await until(async () => (await headOf(pool, "endpointslices")).checkpoint >= version);
  second.hub.signal("SIGCONT");
  await until(async () => {
    expect.soft((await headOf(pool, "endpointslices")).checkpoint).toBeGreaterThanOrEqual(version);
    return (await second.hub.status()).pool.leader === third.nodeName;
  });
  await change("thawed");
  await allEqual();

  await third.hub.kill();
  const fourth = await successorOf(third, "killed");
  for (const site of without(third)) {
    expect(watchers.get(site).watch.changes).toEqual(made);
    if (site !== first) expect(await listed(site)).toBeLessThan(BALLAST.length);
  }
  expect((await headOf(pool, "endpointslices")).line).toBe(line);

  await fourth.hub.stop();
  // Well before its lease could have run out.
  await pool.leader(
    without(third).filter((site) => site !== fourth),
    5_000,
  );
});

test("F29: etcd is stopped, started empty and restored from an old snapshot, and no list is empty or older", async () => {
  const { pool, watchers, made, change, allEqual } = await poolWithWatchers();
  const { etcd, sites } = pool;
  const cutOff = sites[2];
  await untilSource(cutOff, "pool");
  const old = etcd.snapshot();
  await change("since-snapshot");
  await allEqual();
  await cutOff.goOffline();

  let isDone = false;
  const reading = Promise.all(
    sites.map(async ({ hub }) => {
      let [version, count] = [0, 1];
      const check = async () => {
        const { json } = await hub.request("GET", `${SLICES}?resourceVersion=0`);
        expect.soft(Number(json.metadata.resourceVersion)).toBeGreaterThanOrEqual(version);
        expect.soft(json.items?.length).toBeGreaterThanOrEqual(count);
        [version, count] = [Number(json.metadata.resourceVersion), json.items?.length];
        return isDone;
      };
      await until(check, "the faults to end", 110_000);
    }),
  );
  const refilled = async (name) => {
    await change(name);
    await allEqual();
    await untilSource(cutOff, "pool");
    expect((await headOf(pool, "endpointslices")).count).toBe((await cloud.cp.admin.get(SLICES)).items.length);
  };

  await etcd.kill();
  await change("without-etcd");
  await allEqual(sites.slice(0, 2));
  for (const { hub } of sites) {
    await until(async () => (await hub.status()).problems.some(({ code }) => code === "pool-etcd"));
    expect((await hub.status()).pool.role).toBe("pending");
  }
  expect((await cutOff.hub.request("GET", SLICES)).headers["x-edgehub-source"]).toBe("cache");
  await etcd.restore();
  await refilled("on-empty");
  await etcd.restore(old);
  await refilled("on-old");
  isDone = true;
  await reading;

  for (const site of sites) expect(watchers.get(site).watch.changes).toEqual(made);
  expect(await listed(sites[1])).toBeLessThan(BALLAST.length);
  expect((await cutOff.hub.status()).problems.map(({ code }) => code)).not.toContain("pool-etcd");
});

test("a cloud that is restored from a backup resets the pool, and a cut-off follower with it", async () => {
  const { cp } = cloud;
  const backup = await cp.snapshot();
  const pool = await poolForTest(cp, { size: 2 });
  const follower = pool.sites[1];
  const before = await listAndWatch(follower, SLICES);
  for (let index = 0; index < 60; index++) await cp.admin.apply(slice("undone", `10.0.1.${index + 1}`));
  await before.untilEqualTo(cp);
  await follower.goOffline();

  await cp.restore(backup);
  await cp.admin.apply(slice("redone", "10.0.0.1"));
  await before.watch.waitFor((event) => event.object.code === 410);
  const answer = await until(async () => {
    const list = await follower.hub.request("GET", SLICES);
    return names(list).includes("redone") && list;
  });
  expect(stateOf(answer.json.items)).toEqual(stateOf((await cp.admin.get(SLICES)).items));
  expect(answer.headers["x-edgehub-source"]).toBe("pool");
});
