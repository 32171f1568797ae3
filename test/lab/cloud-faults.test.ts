import { expect, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { pod, restartApiServerSlowly, secret, throttle, until } from "./index.js";

const cloud = useCloud();

test("the lab's slowly starting API server refuses a node its pod's Secret until it is released", async () => {
  const { cp } = cloud;
  const node = await cp.nodeClient("edge-1");
  const read = async () => (await node.request("GET", "/api/v1/namespaces/default/secrets/key")).status;
  await cp.admin.create(secret("key"));
  await cp.admin.create(pod("till", { nodeName: "edge-1", secrets: ["key"] }));
  await until(async () => (await read()) === 200);
  const start = await restartApiServerSlowly(cp);
  expect(await read()).toBe(403);
  await start.release();
  await until(async () => (await read()) === 200);
});

test("the lab's throttled API server answers 429 to the chosen requests of nodes until it is released", async () => {
  const node = await cloud.cp.nodeClient("edge-1");
  const paths = ["/api/v1/services", "/api/v1/pods?fieldSelector=spec.nodeName=edge-1", "/readyz"];
  const read = () => Promise.all(paths.map(async (path) => (await node.request("GET", path)).status));
  const some = await throttle(cloud.cp, { verbs: ["list"], resources: ["services"] });
  expect(await read()).toEqual([429, 200, 200]);
  await some.release();
  const all = await throttle(cloud.cp);
  expect(await read()).toEqual([429, 429, 429]);
  await all.release();
  expect(await read()).toEqual([200, 200, 200]);
});
