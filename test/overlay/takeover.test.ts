import { beforeAll, expect, onTestFinished, test } from "vitest";
import { startPool } from "../coordinator/pool.js";
import { eventually, useFilterCloud } from "../filters/rig.js";
import { move, openShop, overlaid, readiness } from "./rig.js";

const cloud = useFilterCloud();
beforeAll(() => cloud.applyRbac());

const MOVES = { p: move(["10.1.0.5"], ["10.1.0.9"]), q: move(["10.1.0.6"], ["10.1.0.10"]) };
const MOVED = ["p 10.1.0.9", "q 10.1.0.10"];

async function arrange() {
  const [site, shop] = await Promise.all([cloud.site(), openShop(cloud.cp)]);
  await shop.addPod("p", site.nodeName, ["10.1.0.5"]);
  await shop.addPod("q", site.nodeName, ["10.1.0.6"]);
  const reconcile = () => shop.reconcile("web", ["p", "q"]);
  await reconcile();
  const slices = shop.reader(site);
  const [kubelet, watch] = [await shop.kubelet(site), await slices.follow()];
  await site.goOffline();
  /** As the cloud does with a node that has gone silent. */
  async function giveUp() {
    for (const name of ["p", "q"]) await shop.setInCloud(name, readiness(false));
    await reconcile();
  }
  return { site, shop, slices, kubelet, watch, reconcile, giveUp };
}

test("the cloud takes over pod by pod, with no moment on an old address", async () => {
  const { site, shop, slices, kubelet, watch, reconcile, giveUp } = await arrange();
  for (const name of ["p", "q"]) await kubelet.report(name, MOVES[name]);
  await eventually(() => watch.objects).toEqual({ web: MOVED });
  const [offline, eventsOffline] = [await slices.list(), watch.changes.length];
  await giveUp();
  await site.goOnline();
  await shop.untilSeen(watch, "web");
  expect(await overlaid(site)).toEqual(["p", "q"]);

  for (const [name, left] of Object.entries({ p: ["q"], q: [] })) {
    expect(await kubelet.report(name, { ...MOVES[name], ...readiness(true) })).toBe(200);
    expect(await slices.objects()).toEqual({ web: MOVED });
    await reconcile();
    await eventually(() => overlaid(site)).toEqual(left);
  }
  await shop.untilSeen(watch, "web");
  expect((await site.hub.request("GET", shop.slices)).json.items).toEqual(
    (await cloud.cp.admin.get(shop.slices)).items,
  );

  // This one is given the outage's events only after the takeover.
  const late = await slices.resume(offline);
  await shop.untilSeen(late, "web");
  for (const { object } of [...watch.changes.slice(eventsOffline), ...late.changes]) expect(object).toEqual(MOVED);

  await shop.setInCloud("p", readiness(false));
  await reconcile();
  await eventually(() => watch.objects).toEqual({ web: ["p 10.1.0.9 unready", "q 10.1.0.10"] });
});

test("pods that ran through the outage stay in their Service while the cloud still calls them unready", async () => {
  const { site, shop, kubelet, watch, reconcile, giveUp } = await arrange();
  await giveUp();
  await site.goOnline();
  await shop.untilSeen(watch, "web");
  expect(watch.changes.map(({ object }) => object)).toEqual([["p 10.1.0.5", "q 10.1.0.6"]]);

  await kubelet.report("p", readiness(true));
  await kubelet.report("q", readiness(false));
  await eventually(() => watch.objects).toEqual({ web: ["p 10.1.0.5", "q 10.1.0.6 unready"] });
  await reconcile();
  await eventually(() => overlaid(site)).toEqual([]);
});

test("a pod that was deleted in the outage leaves its Service, and its address is free for the next", async () => {
  const { site, shop, kubelet, watch } = await arrange();
  await kubelet.report("p", MOVES.p);
  await cloud.cp.admin.delete(shop.pathOf("p"));
  await site.goOnline();
  await eventually(() => watch.objects).toEqual({ web: ["q 10.1.0.6"] });
  await shop.addPod("next", site.nodeName, ["10.1.0.9"]);
  await shop.reconcile("web", ["next", "q"]);
  await eventually(() => watch.objects).toEqual({ web: ["next 10.1.0.9", "q 10.1.0.6"] });
});

test("a patch that the cloud refuses changes nothing", async () => {
  const { site, kubelet, slices } = await arrange();
  await site.goOnline();
  const twoOfOneFamily = { podIPs: [{ ip: "10.1.0.9" }, { ip: "10.1.0.10" }], podIP: "10.1.0.9" };
  expect(await kubelet.report("p", twoOfOneFamily)).toBe(422);
  expect(await slices.objects()).toEqual({ web: ["p 10.1.0.5", "q 10.1.0.6"] });
});

test("in a pool with no link, members share their own pods' states, and hand them over when one link returns", async () => {
  const [pool, shop] = await Promise.all([startPool(cloud.cp, { size: 2 }), openShop(cloud.cp)]);
  onTestFinished(() => pool.stop());
  const [a, b] = pool.sites;
  await shop.addPod("p", a.nodeName, ["10.1.0.5"]);
  await shop.addPod("theirs", b.nodeName, ["10.2.0.5"]);
  await shop.reconcile("web", ["p", "theirs"]);
  const [kubelet, slices] = [await shop.kubelet(a), shop.reader(b, "slices", "protobuf")];
  await shop.reader(a, "slices", "protobuf").follow();
  // The list is then at a later version than the pool's copy, with the same slices.
  await shop.addService("web");
  const first = await slices.follow();
  await Promise.all(pool.sites.map((site) => site.goOffline()));

  // Neither a word on the other's pod nor a claim to its address counts.
  await kubelet.report("theirs", readiness(false));
  await kubelet.report("p", move(["10.1.0.5"], ["10.2.0.5"]));
  await eventually(() => first.objects).toEqual({ web: ["p 10.2.0.5", "theirs 10.2.0.5"] });
  await kubelet.report("p", MOVES.p);
  const moved = { web: ["p 10.1.0.9", "theirs 10.2.0.5"] };
  await eventually(() => first.objects).toEqual(moved);
  expect((await b.hub.status()).overlay.pods).toMatchObject([{ name: "p", node: a.nodeName }]);

  await pool.etcd.kill();
  await b.hub.stop();
  await b.hub.restart();
  const second = await slices.follow();
  expect(second.objects).toEqual(moved);

  await pool.etcd.start();
  await a.goOnline();
  expect(await kubelet.report("p", MOVES.p)).toBe(200);
  await shop.reconcile("web", ["p", "theirs"]);
  await shop.untilSeen(second, "web");
  for (const site of pool.sites) await eventually(() => overlaid(site)).toEqual([]);
  for (const { object } of second.changes) expect(object).toEqual(moved.web);

  await kubelet.report("p", readiness(false));
  await shop.reconcile("web", ["p", "theirs"]);
  await eventually(() => second.objects).toEqual({ web: ["p 10.1.0.9 unready", "theirs 10.2.0.5"] });
});
