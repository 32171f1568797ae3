/** The reference shop's managed pool, site Lease and Services, through the loss of the link and of each machine. */
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { followEndpoints, listedPods, readyIn } from "../dead-peers/site-of-two.js";
import { deployLeaderElected, type LabNode, namespace, until } from "../lab/index.js";
import { assignmentOf, POOL_NAMESPACE } from "../lab/managed-pool.js";
import { containersIn, expectNoAlarm, now, recordVisits, servedAgainAt, soon } from "./checks.js";
import { OPERATOR_LEASE, SHOP_LIMIT_MS, type Shop, startShop } from "./shop.js";
import { DNS_PODS, INGRESS_PODS, operatorOn, REPLICAS } from "./workloads.js";

/** client-go's default, which the operator has. */
const LEASE_SECONDS = 15;
const IN_SERVICES = [...DNS_PODS, ...INGRESS_PODS, ...REPLICAS];
/** Over twice the silence that makes a peer dead, and longer than a hub's key lasts in etcd. */
const DOWN_SECONDS = 12;
const THREE_UP = Array(3).fill({ state: "up" });

let shop: Shop;
beforeAll(async () => {
  shop = await startShop();
  // Offline, a hub answers only what it has read.
  await shop.everyNode(listedPods);
});
afterEach(({ task }) => {
  if (task.result?.state === "fail") console.log(shop.logs());
});
afterAll(() => shop?.stop());

const othersThan = (node: LabNode) => shop.nodes.filter((other) => other !== node);
const etcdOn = (node: LabNode) => node.containers().filter((each) => each.namespace === POOL_NAMESPACE);
const since = (time: number) => (now() - time).toFixed(1);

async function signal(node: LabNode, pod: string, name: string): Promise<void> {
  const running = node.containers().find((each) => each.pod === pod);
  if (running) await node.run("kill", [`-${name}`, String(running.pid)]);
}

async function theLeader(): Promise<LabNode> {
  await soon(() => shop.leaders().length).toBe(1);
  return shop.leaders()[0];
}

async function expectAllInServices(): Promise<void> {
  for (const node of shop.nodes) await soon(() => listedPods(node)).toEqual([IN_SERVICES, IN_SERVICES]);
}

/** Runs `fault`, and expects that no hub among `observers` sends an object that lacks an endpoint meanwhile. */
async function expectNoEndpointToLeave(observers: LabNode[], fault: () => Promise<void>): Promise<void> {
  const followers = await Promise.all(observers.map(followEndpoints));
  for (const seen of followers) await soon(seen.pods).toEqual([IN_SERVICES, IN_SERVICES]);
  await fault();
  for (const seen of followers) {
    const ofPods = seen.sent().filter(({ metadata }) => metadata.name !== "kubernetes");
    expect(ofPods.filter((object) => readyIn(object).length !== 2)).toEqual([]);
    expect(seen.areOpen()).toBe(true);
    seen.close();
  }
}

test("three labelled nodes are a pool with three voters and a relay, and raise no alarm", async () => {
  console.log(`The pool worked ${(shop.poolFormedInMs / 1000).toFixed(1)} s after the label.`);
  for (const node of shop.nodes) {
    expect(node.hubService.logs.match(/"msg":"started"/g)).toHaveLength(1);
    expect(etcdOn(node)).toHaveLength(1);
    await soon(async () => (await node.hub.status()).pool).toMatchObject({ voters: THREE_UP, survivesOneLoss: "yes" });
  }
  await expectNoAlarm(shop);

  const running = containersIn(shop.nodes);
  for (const node of shop.nodes) {
    await node.link.cut();
    await node.hub.waitForLink("relayed", SHOP_LIMIT_MS);
    const [path, cutAt] = [
      `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${node.nodeName}`,
      Date.now(),
    ];
    await soon(async () => Date.parse((await shop.cp.admin.get(path)).spec.renewTime)).toBeGreaterThan(cutAt);
    await node.link.restore();
    await node.hub.waitForLink("online", SHOP_LIMIT_MS);
  }
  expect(containersIn(shop.nodes)).toEqual(running);
  expect((await shop.cp.admin.request("GET", OPERATOR_LEASE)).status).toBe(404);
});

test("the readiness check names a pod that renews a Lease outside the setting", async () => {
  const { cp, nodes } = shop;
  await cp.admin.create(namespace("office"));
  const pod = await deployLeaderElected(cp, nodes[0], { namespace: "office" });
  await soon(async () => JSON.stringify((await nodes[0].hub.status()).autonomy)).toMatch(
    /site_leases.*office\/operator/,
  );
  await cp.admin.delete(pod);
  await expectNoAlarm(shop);
});

test("F36: with the link cut, the leader keeps its Lease and nothing restarts", async () => {
  const [leader, running] = [await theLeader(), containersIn(shop.nodes)];
  await shop.goOffline();
  const visits = await recordVisits(leader, 3 * LEASE_SECONDS);
  expect(visits.filter(({ isServed }) => !isServed)).toEqual([]);
  expect(shop.leaders().map(({ nodeName }) => nodeName)).toEqual([leader.nodeName]);
  expect(containersIn(shop.nodes)).toEqual(running);
});

test("cut off, after all three lose power, the pool and a leader come back by themselves", async () => {
  const { current } = await assignmentOf(shop.cp, "shop-1");
  await shop.goOffline();
  await shop.everyNode((node) => node.powerCut());
  for (const { link } of shop.nodes) link.resetCounters();
  const poweredAt = now();
  await shop.everyNode((node) => node.powerOn());
  const times = await Promise.all(
    [shop.waitForPool(), theLeader(), shop.waitUntilServing()].map((wait) => wait.then(() => since(poweredAt))),
  );
  console.log(
    `After the power came back: the pool in ${times[0]} s, a leader in ${times[1]} s, customers in ${times[2]} s.`,
  );
  for (const { hub } of shop.nodes) expect((await hub.status()).pool).toMatchObject({ generation: current.id });
  expect(shop.nodes.map(({ link }) => link.bytes)).toEqual([0, 0, 0]);
});

const hasDied = new Set<LabNode>();

test.each(["first", "second", "third"])("F36: cut off, the shop outlives its %s leader's machine", async () => {
  await shop.goOffline();
  await expectAllInServices();
  const leader = await theLeader();
  expect(hasDied.has(leader)).toBe(false);
  hasDied.add(leader);
  const survivors = othersThan(leader);
  const running = containersIn(survivors);
  const onLeader = leader.containers().map(({ pod }) => pod);
  // The next leader must be on a machine that has not died yet, while there is one.
  const paused = hasDied.size === 2 ? survivors.filter((node) => hasDied.has(node)) : [];
  for (const node of paused) await signal(node, operatorOn(node), "STOP");

  const cutAt = now();
  await leader.powerCut();
  const visiting = Promise.all(survivors.map((node) => recordVisits(node, 25)));
  await until(() => shop.leaders(survivors).length > 0, "a standby to lead", SHOP_LIMIT_MS);
  const leadsAfter = now() - cutAt;
  const servedAfter = Math.max(...(await visiting).map(servedAgainAt)) - cutAt;
  console.log(
    `${leader.nodeName} died: customers in ${servedAfter.toFixed(1)} s, a leader in ${leadsAfter.toFixed(1)} s.`,
  );
  for (const node of paused) await signal(node, operatorOn(node), "CONT");
  expect.soft(leadsAfter).toBeLessThan(LEASE_SECONDS + 10);
  expect.soft(servedAfter).toBeLessThan(15);
  const rest = IN_SERVICES.filter((pod) => !onLeader.includes(pod));
  for (const node of survivors) expect.soft(await listedPods(node)).toEqual([rest, rest]);
  for (const { hub } of survivors) await soon(async () => (await hub.status()).pool.survivesOneLoss).toBe("no");
  const successor = shop.leaders(survivors).map(({ nodeName }) => nodeName);
  expect(successor).toHaveLength(1);

  const stopVisits = shop.keepVisiting(survivors);
  onTestFinished(async () => void (await stopVisits()));
  const poweredAt = now();
  await leader.powerOn();
  await shop.waitForPool();
  await expectAllInServices();
  console.log(`Its endpoints were back ${since(poweredAt)} s after its power.`);
  const pages = await shop.waitUntilServing();
  expect(pages).toEqual(expect.arrayContaining(await stopVisits()));
  await soon(() => leader.podOutput(operatorOn(leader))).toMatch(/attempting to acquire/i);
  expect(shop.leaders().map(({ nodeName }) => nodeName)).toEqual(successor);
  expect(containersIn(survivors)).toEqual(running);
});

test.each(["offline", "online"])("%s, a hub's restart takes no endpoint out, and ends no leader", async (link) => {
  await (link === "offline" ? shop.goOffline() : shop.goOnline());
  await expectAllInServices();
  const running = containersIn(shop.nodes);
  for (const node of shop.nodes) {
    await expectNoEndpointToLeave(othersThan(node), async () => {
      await node.hubService.kill();
      node.hubService.start();
      expect(await until(() => listedPods(node), "the hub's first answer")).toEqual([IN_SERVICES, IN_SERVICES]);
      expect((await recordVisits(node, DOWN_SECONDS)).filter(({ isServed }) => !isServed)).toEqual([]);
    });
    await shop.waitForPool();
  }
  expect(containersIn(shop.nodes)).toEqual(running);
});

test("cut off, a hub that is stopped for a slow upgrade takes no endpoint out", async () => {
  await shop.goOffline();
  for (const node of shop.nodes) {
    await expectNoEndpointToLeave(othersThan(node), async () => {
      await node.hubService.stop();
      expect((await recordVisits(node, DOWN_SECONDS)).filter(({ isServed }) => !isServed)).toEqual([]);
      node.hubService.start();
      expect(await until(() => listedPods(node), "the hub's first answer")).toEqual([IN_SERVICES, IN_SERVICES]);
      await shop.waitForPool();
    });
  }
});

test.each(["offline", "online"])("%s, stopping every etcd takes no endpoint out", async (link) => {
  await (link === "offline" ? shop.goOffline() : shop.goOnline());
  await expectAllInServices();
  await expectNoEndpointToLeave(shop.nodes, async () => {
    // With kubelet paused, nothing starts etcd again.
    for (const node of shop.nodes) node.kubelet.signal("SIGSTOP");
    try {
      for (const node of shop.nodes) await signal(node, etcdOn(node)[0].pod, "KILL");
      for (const { hub } of shop.nodes) await soon(async () => (await hub.status()).pool.role).toBe("pending");
      expect((await recordVisits(shop.nodes[0], DOWN_SECONDS)).filter(({ isServed }) => !isServed)).toEqual([]);
    } finally {
      for (const node of shop.nodes) node.kubelet.signal("SIGCONT");
    }
    await shop.waitForPool();
  });
  await theLeader();
});

test("after all that, the shop has no alarm", async () => {
  await shop.goOnline();
  await expectNoAlarm(shop);
});
