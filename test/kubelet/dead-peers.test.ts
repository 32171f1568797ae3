import { expect, onTestFinished, test } from "vitest";
import { ALL, listedPods, readyIn, soon, startSiteOfTwo, WITHOUT_FAR } from "../dead-peers/site-of-two.js";

test("offline, a dead machine leaves its Services within 15 s, and returns with its pods' new addresses", async () => {
  const cleanups: (() => unknown)[] = [];
  onTestFinished(async () => {
    for (const cleanup of cleanups.reverse()) await cleanup();
  });
  const { near, far, seen, status, goOffline } = await startSiteOfTwo(cleanups);
  expect(await status()).toEqual({ probing: false, peers: [], keptServices: [] });
  const addressesOfWeb = () => seen.sent().flatMap((it) => readyIn(it).filter(([name]) => name === "web-far"));
  const [[, oldAddress]] = addressesOfWeb();
  await goOffline();

  await far.powerCut();
  await soon(seen.pods, 15_000).toEqual(WITHOUT_FAR);
  expect(await listedPods(near)).toEqual(WITHOUT_FAR);
  expect(await status()).toMatchObject({
    probing: true,
    peers: [{ node: "far", address: far.address, state: "dead" }],
    keptServices: ["default/db"],
  });
  expect(await near.hub.metric("edgehub_dead_peers")).toBe(1);

  seen.forget();
  await far.powerOn();
  await soon(() => near.hub.metric("edgehub_dead_peers")).toBe(0);
  await soon(seen.pods).toEqual(ALL);
  expect(addressesOfWeb().filter(([, address]) => address === oldAddress)).toEqual([]);
});
