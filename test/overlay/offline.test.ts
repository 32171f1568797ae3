import { beforeAll, expect, test } from "vitest";
import { BY_NODE, ENCODINGS, eventually, useFilterCloud } from "../filters/rig.js";
import { until } from "../lab/index.js";
import { move, openShop, overlaid, readiness } from "./rig.js";

const cloud = useFilterCloud();
beforeAll(() => cloud.applyRbac());

const FAR = "far 10.2.0.5";

/** Service `web` has `p` here and `far` elsewhere. Service `db` has `q` here. */
async function arrange(siteOptions = {}, webOptions = {}) {
  const [site, shop] = await Promise.all([cloud.site(siteOptions), openShop(cloud.cp)]);
  await shop.addPod("p", site.nodeName, ["10.1.0.5"]);
  await shop.addPod("q", site.nodeName, ["10.1.0.6"]);
  await shop.addPod("far", "elsewhere", ["10.2.0.5"]);
  await shop.addService("web", webOptions);
  await shop.reconcile("web", ["p", "far"]);
  await shop.reconcile("db", ["q"]);
  const [slices, endpoints] = [shop.reader(site), shop.reader(site, "endpoints")];
  const watches = [await slices.follow(), await endpoints.follow()];
  /** In lists and on open watches, of slices and of Endpoints. */
  async function expectServed(expected: object) {
    for (const one of [slices, endpoints]) expect(await one.objects()).toEqual(expected);
    for (const watch of watches) await eventually(() => watch.objects).toEqual(expected);
  }
  return { site, shop, slices, watches, expectServed, kubelet: await shop.kubelet(site) };
}

const AS_CACHED = { web: [FAR, "p 10.1.0.5"], db: ["q 10.1.0.6"] };
const P_MOVES = move(["10.1.0.5"], ["10.1.0.9"]);
const P_MOVED = { ...AS_CACHED, web: [FAR, "p 10.1.0.9"] };

test.each(ENCODINGS)("F04: lists and open watches in %s show a pod's new IPv4 and IPv6 addresses", async (encoding) => {
  const [site, shop] = await Promise.all([cloud.site(), openShop(cloud.cp)]);
  await shop.addPod("p", site.nodeName, ["10.1.0.5", "fd00:1::5"]);
  await shop.addPod("far", "elsewhere", ["10.2.0.5", "fd00:2::5"]);
  await shop.reconcile("web", ["p", "far"]);
  const kubelet = await shop.kubelet(site);
  const [slices, endpoints] = [shop.reader(site, "slices", encoding), shop.reader(site, "endpoints", encoding)];
  const [ofSlices, ofEndpoints] = [await slices.follow(), await endpoints.follow()];
  expect(ofSlices.watch.headers["content-type"]).toContain(encoding);
  await site.goOffline();

  const moves = move(["10.1.0.5", "fd00:1::5"], ["10.1.0.9", "FD00:1:0::9"]);
  for (const ready of [true, false, true]) {
    // A pod that is as ready as the cloud has it gets no word on that.
    expect(await kubelet.report("p", { ...moves, ...(!ready && readiness(false)) })).toBe(503);
    const mark = ready ? "" : " unready";
    const web = [FAR, `p 10.1.0.9${mark}`];
    const both = { web, "web-v6": ["far fd00:2::5", `p fd00:1::9${mark}`] };
    expect(await slices.objects()).toEqual(both);
    expect(await endpoints.objects()).toEqual({ web });
    await eventually(() => ofSlices.objects).toEqual(both);
    await eventually(() => ofEndpoints.objects).toEqual({ web });
  }
});

test("a GET and a streamed list are overlaid too, and nothing else in the object changes", async () => {
  const { site, shop, kubelet } = await arrange();
  const expected = await cloud.cp.admin.get(`${shop.slices}/web`);
  expected.endpoints[0].addresses = ["10.1.0.9"];
  expected.endpoints[0].conditions = { ready: false, serving: false, terminating: false };
  await site.goOffline();
  await kubelet.report("p", { ...P_MOVES, ...readiness(false) });

  expect((await site.hub.request("GET", `${shop.slices}/web`)).json).toEqual(expected);
  const streamed = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
  const watch = await site.hub.watch(`${shop.slices}?${streamed}`);
  const added = await watch.waitFor(({ type, object }) => type === "ADDED" && object.metadata.name === "web");
  expect(added.object).toEqual(expected);
  expect((await site.hub.status()).overlay).toEqual({
    enabled: true,
    pods: [{ namespace: shop.name, name: "p", node: site.nodeName, addresses: ["10.1.0.9"], ready: false }],
  });
  expect(await site.hub.metric("edgehub_overlaid_pods", { origin: "node" })).toBe(1);
});

test("an address that has gone to another pod is never served for the first", async () => {
  const { site, kubelet, expectServed } = await arrange();
  await site.goOffline();
  await kubelet.report("q", move(["10.1.0.6"], ["10.1.0.5"]));
  await expectServed({ web: [FAR], db: ["q 10.1.0.5"] });

  // Its sandbox is dead, and kubelet still names the address.
  await kubelet.report("p", readiness(false));
  await expectServed({ web: [FAR], db: ["q 10.1.0.5"] });
  await kubelet.report("p", P_MOVES);
  await expectServed({ web: [FAR, "p 10.1.0.9"], db: ["q 10.1.0.5"] });

  // An address that the cloud never saw goes the same way.
  await kubelet.report("q", move(["10.1.0.6"], ["10.1.0.9"]));
  await expectServed({ web: [FAR], db: ["q 10.1.0.9"] });
});

test("another node's pod keeps an address that one of ours has too", async () => {
  const { site, kubelet, expectServed } = await arrange();
  await site.goOffline();
  await kubelet.report("q", move(["10.1.0.6"], ["10.2.0.5"]));
  await expectServed({ ...AS_CACHED, db: ["q 10.2.0.5"] });
});

test("pods on the host's network share its new address", async () => {
  const [site, shop] = await Promise.all([cloud.site(), openShop(cloud.cp)]);
  for (const name of ["a", "b"]) await shop.addPod(name, site.nodeName, ["192.168.0.2"], { hostNetwork: true });
  await shop.reconcile("agents", ["a", "b"]);
  const [kubelet, watch] = [await shop.kubelet(site), await shop.reader(site).follow()];
  await site.goOffline();
  for (const name of ["a", "b"]) await kubelet.report(name, move(["192.168.0.2"], ["192.168.0.3"]));
  await eventually(() => watch.objects).toEqual({ agents: ["a 192.168.0.3", "b 192.168.0.3"] });
});

test("a pod that has lost its address, or has ended, leaves its Service", async () => {
  const { site, kubelet, expectServed } = await arrange();
  await site.goOffline();
  await kubelet.report("p", { podIP: null, podIPs: null });
  await kubelet.report("q", { phase: "Failed" });
  await expectServed({ web: [FAR], db: [] });
});

test("a Service that publishes unready addresses keeps a pod that fails its probe", async () => {
  const { site, kubelet, expectServed } = await arrange({}, { spec: { publishNotReadyAddresses: true } });
  await site.goOffline();
  await kubelet.report("p", { ...P_MOVES, ...readiness(false) });
  await kubelet.report("q", readiness(false));
  await expectServed({ ...P_MOVED, db: ["q 10.1.0.6 unready"] });
});

test("a terminating endpoint does not become ready, and a second network's address stays", async () => {
  const { site, shop, kubelet, slices, watches } = await arrange();
  const { admin } = cloud.cp;
  const [endpoint] = (await admin.get(`${shop.slices}/db`)).endpoints;
  const conditions = { ready: false, serving: false, terminating: true };
  await admin.patch(`${shop.slices}/db`, { endpoints: [{ ...endpoint, conditions }] });
  await shop.reconcile("side", ["q"], { "endpointslice.kubernetes.io/managed-by": "second-network" });
  await admin.patch(`${shop.slices}/side`, { endpoints: [{ ...endpoint, addresses: ["172.16.0.6"] }] });
  await shop.untilSeen(watches[0], "side");
  await site.goOffline();
  await kubelet.report("q", { ...move(["10.1.0.6"], ["10.1.0.7"]), ...readiness(true) });
  expect(await slices.objects()).toEqual({ ...AS_CACHED, db: ["q 10.1.0.7 unready"], side: ["q 172.16.0.6"] });
});

test("the topology filter sees the overlaid object", async () => {
  const { site, kubelet, expectServed } = await arrange({}, { annotations: BY_NODE });
  await site.goOffline();
  await kubelet.report("p", P_MOVES);
  await expectServed({ ...AS_CACHED, web: ["p 10.1.0.9"] });
});

test("pod states survive a kill, and a watch that resumes learns what it missed", async () => {
  const { site, kubelet, slices } = await arrange();
  const before = await slices.list();
  await site.goOffline();
  await kubelet.report("p", P_MOVES);
  await site.hub.restart();
  expect(await slices.objects()).toEqual(P_MOVED);
  const resumed = await slices.resume(before);
  await eventually(() => resumed.objects).toEqual(P_MOVED);
});

test("each change has a resourceVersion that an informer takes as new, and from which no event is skipped", async () => {
  const { site, shop, kubelet, slices } = await arrange();
  const listed = await slices.list();
  const { watch } = await slices.resume(listed);
  const versions = () => watch.events.map(({ object }) => object.metadata.resourceVersion);
  const held = (await cloud.cp.admin.get(`${shop.slices}/db`)).metadata.resourceVersion;
  await site.goOffline();
  await shop.reconcile("late", ["far"]);
  for (let change = 1; change <= 20; change++) {
    await kubelet.report("q", readiness(change % 2 === 0));
    await until(() => watch.events.length === change, `change ${change}`);
  }
  for (const [index, version] of versions().entries()) {
    expect(version).not.toBe(versions()[index - 1] ?? held);
    expect(Number(version)).toBe(listed.version);
  }

  const last = versions().at(-1);
  await site.goOnline();
  for (const client of [site.hub, cloud.cp.admin]) {
    const resumed = await client.watch(`${shop.slices}?resourceVersion=${last}`);
    await resumed.waitFor(({ type, object }) => type === "ADDED" && object.metadata.name === "late");
    resumed.close();
  }
});

test("an informer that lists again, and so ignores an unmoved resourceVersion, is told by its next watch", async () => {
  const { site, shop, kubelet, slices } = await arrange();
  const held = (await cloud.cp.admin.get(`${shop.slices}/web`)).metadata.resourceVersion;
  await site.goOffline();
  await site.hub.restart();
  await kubelet.report("p", P_MOVES);
  const { watch } = await slices.follow();
  const { object } = await watch.waitFor((event) => event.object.metadata.resourceVersion !== held);
  expect([object.metadata.name, object.endpoints[0].addresses]).toEqual(["web", ["10.1.0.9"]]);
});

test("a patch for an unknown pod, another UID or something that is no address changes nothing", async () => {
  const { site, shop, kubelet, watches, expectServed } = await arrange();
  await site.goOffline();
  const uid = shop.uids.get("p");
  const unready = readiness(false);
  const addresses = ["web", "10.1.0", "10.1.0.256", "010.1.0.9", "10.1.0.9/24", " 10.1.0.9", "0.0.0.0", "127.0.0.1"];
  const more = ["224.0.0.1", "::", "::1", "fe80::1%eth0", "::ffff:10.1.0.9", 7, {}, ["10.1.0.9"]];
  const bodies = [
    ...[...addresses, ...more].flatMap((ip) => [
      { status: { ...unready, podIP: ip } },
      { status: { ...unready, podIPs: [{ ip }] } },
    ]),
    { metadata: { uid: shop.uids.get("q") }, status: P_MOVES },
    { metadata: { uid }, status: { podIPs: "10.1.0.9" } },
    { metadata: { uid }, status: { ...P_MOVES, conditions: [null] } },
    { status: null },
    "null",
    "",
    '{"status":{"podIP":"10.1.0.9"',
  ];
  for (const body of bodies) expect(await kubelet.patch("p", body), JSON.stringify(body)).toBe(503);
  expect(await kubelet.patch("p", { status: P_MOVES }, "text/plain")).toBe(503);
  expect(await kubelet.patch("nobody", { metadata: { uid }, status: move([], ["10.1.0.5"]) })).toBe(503);
  expect(await kubelet.report("far", move(["10.2.0.5"], ["10.1.0.5"]))).toBe(503);
  const headers = { "content-type": "application/merge-patch+json" };
  await site.hub.request("PATCH", `${shop.pathOf("p")}/status?dryRun=All`, { headers, body: { status: unready } });
  await expectServed(AS_CACHED);
  expect(await overlaid(site)).toEqual([]);

  await kubelet.report("q", unready);
  await expectServed({ ...AS_CACHED, db: ["q 10.1.0.6 unready"] });
  for (const watch of watches) expect(watch.changes.map(({ name }) => name)).toEqual(["db"]);
});

test("online, only the cloud changes what is served", async () => {
  const { site, kubelet, expectServed } = await arrange();
  expect(await kubelet.report("p", P_MOVES)).toBe(200);
  await expectServed(AS_CACHED);
  expect(await overlaid(site)).toEqual([]);
});

test("--enable-service-overlay=false serves the cloud's version, also to a client that holds an overlaid one", async () => {
  const { site, kubelet, slices } = await arrange();
  await site.goOffline();
  await kubelet.report("p", P_MOVES);
  const held = await slices.list();
  expect(held.objects).toEqual(P_MOVED);
  await site.hub.stop();
  await site.hub.restart({ args: ["--enable-service-overlay=false"] });
  await kubelet.report("q", readiness(false));
  expect(await slices.objects()).toEqual(AS_CACHED);
  const resumed = await slices.resume(held);
  await eventually(() => resumed.objects).toEqual(AS_CACHED);
});
