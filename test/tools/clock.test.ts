import { existsSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Collection } from "../faults/collection.js";
import { warmSite } from "../faults/warm-site.js";
import { AS_KUBELET, event, tokenRequest } from "../hub/kubelet-requests.js";
import { useCloud } from "../hub/setup.js";
import { pod, scratchDir, serviceAccount, until } from "../lab/index.js";

const cloud = useCloud();
const YEAR_MS = 365 * 86_400_000;

/** A wall clock for one process, OpenSSL's included. Its steady clock runs on, as when a real one is set. */
function falseClock() {
  const library = readdirSync("/usr/lib")
    .map((folder) => `/usr/lib/${folder}/faketime/libfaketimeMT.so.1`)
    .find(existsSync);
  if (!library) throw new Error("libfaketime is missing: apt-get install libfaketime");
  const file = join(scratchDir("clock"), "offset");
  const set = (time: number) => {
    const seconds = Math.ceil((time - Date.now()) / 1000);
    writeFileSync(`${file}.new`, seconds < 0 ? `${seconds}` : `+${seconds}`);
    renameSync(`${file}.new`, file);
  };
  set(Date.now());
  // A process that is killed leaves the library's shared memory, named by its id.
  const leftovers = () => readdirSync("/dev/shm").filter((name) => name.includes("faketime_"));
  const before = leftovers();
  onTestFinished(() => {
    for (const name of leftovers())
      if (!before.includes(name) && !existsSync(`/proc/${name.split("_").at(-1)}`)) rmSync(join("/dev/shm", name));
  });
  const env = {
    LD_PRELOAD: library,
    FAKETIME_TIMESTAMP_FILE: file,
    FAKETIME_NO_CACHE: "1",
    FAKETIME_DONT_FAKE_MONOTONIC: "1",
  };
  return { env, set };
}

test("a hub that boots in 1970 serves views and tokens, names the clock, and is online once the clock is set", async () => {
  const clock = falseClock();
  const site = await warmSite(cloud, { env: clock.env });
  const { hub, nodeName, views } = site;
  const { admin } = cloud.cp;
  const kubelet = hub.withHeaders(AS_KUBELET);
  await admin.apply(serviceAccount("default"));
  const body = tokenRequest(await admin.create(pod("reader", { nodeName, spec: { serviceAccountName: "default" } })));
  const token = async () =>
    (await kubelet.request("POST", "/api/v1/namespaces/default/serviceaccounts/default/token", { body })).json.status
      .token;
  const issued = await until(token);

  await hub.kill();
  clock.set(0);
  await hub.restart();
  await hub.waitForLink("offline");
  await site.untilProblem("certificate-not-yet-valid");
  await site.expectAllCurrent();
  expect(await token()).toBe(issued);
  expect((await kubelet.request("GET", views[0].path)).headers.warning).toContain("the clock has gone back");
  const posted = event(nodeName, "Booted");
  expect((await kubelet.request("POST", "/api/v1/namespaces/default/events", { body: posted })).status).toBe(201);
  const watch = await kubelet.watch(views[0].path);

  clock.set(Date.now());
  await hub.waitForLink("online");
  const version = await views[0].change(0);
  await watch.waitFor(({ object }) => object.metadata.resourceVersion === String(version));
  await until(() => admin.get(posted), "the event to be delivered");
  await site.untilProblem("certificate-not-yet-valid", false);
});

test("when the clock jumps by years either way, watches go on, outages are noticed and nothing is forgotten", async () => {
  const clock = falseClock();
  const site = await warmSite(cloud, { env: clock.env });
  const { hub, views } = site;
  const watch = await views[0].client.watch(views[0].path);
  for (const time of [Date.now() + 30 * YEAR_MS, 0]) {
    clock.set(time);
    const version = await views[0].change(0);
    await watch.waitFor(({ object }) => object.metadata.resourceVersion === String(version));
    await site.link.blackHole();
    await site.expectAllCurrent();
    await site.goOffline();
    const { since } = (await hub.status()).cloud;
    expect(Math.abs(Date.parse(since) - time)).toBeLessThan(3_600_000);
    clock.set(Date.now());
    await site.goOnline();
  }
  expect(watch.ended).toBe(false);
  await site.restartOffline();
  await site.expectAllCurrent();
});

test("a view that is read after the clock went back still outlasts those that were read before", async () => {
  const clock = falseClock();
  const { hub, nodeName, goOffline } = await cloud.mightySite({ env: clock.env, args: ["--max-cache-size", "250Ki"] });
  const [early, late, last] = await Promise.all(
    ["early", "late", "last"].map((name) => new Collection(cloud.cp.admin, `${nodeName}-${name}`, 1, 100_000).create()),
  );
  const statusOf = async ({ path }) => (await hub.request("GET", path)).status;
  await statusOf(early);
  clock.set(0);
  await statusOf(late);
  await statusOf(last);
  await until(async () => (await hub.status()).cache.bytes < 250 * 1024, "a view to be dropped");
  await goOffline();
  expect([await statusOf(early), await statusOf(late), await statusOf(last)]).toEqual([503, 200, 200]);
});
