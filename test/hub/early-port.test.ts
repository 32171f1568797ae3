import { once } from "node:events";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { MOST_EARLY } from "../../src/proxy/early-port.js";
import { mustRun, pod } from "../lab/index.js";
import { getRequest, openSocket } from "../limits/bad-habits.js";
import { names, podsOf } from "./kubelet-requests.js";
import { useCloud } from "./setup.js";

const cloud = useCloud();

/** Starts the hub with a pipe in place of its cache's first file. It stands still there until the result is called. */
async function startHalfway(hub) {
  const file = join(hub.cacheDir, "edgehub/format");
  const content = readFileSync(file);
  await hub.kill();
  rmSync(file);
  await mustRun("mkfifo", [file]);
  const started = hub.restart();
  const pipe = await open(file, "w");
  rmSync(file);
  writeFileSync(file, content);
  return async () => {
    await pipe.writeFile(content);
    await pipe.close();
    await started;
  };
}

test("a request that comes while the hub starts is answered from the cache, whatever came before it", async () => {
  const { hub, nodeName, goOffline } = await cloud.site();
  await cloud.cp.admin.create(pod("early", { nodeName }));
  expect(names(await hub.request("GET", podsOf(nodeName)))).toEqual(["early"]);
  await goOffline();
  const finishStart = await startHalfway(hub);

  const others = [];
  onTestFinished(() => others.forEach((socket) => void socket.destroy()));
  while (others.length < MOST_EARLY) others.push(await openSocket(hub.ports.proxy));
  others.at(-1).resetAndDestroy();
  const displaced = once(others[0].resume(), "close");
  const socket = await openSocket(hub.ports.proxy);
  socket.write(getRequest(podsOf(nodeName), "Connection: close\r\n"));
  await displaced;
  await expect(hub.isReady()).rejects.toThrow(/ECONNREFUSED/);

  await finishStart();
  expect(await text(socket)).toMatch(/^HTTP\/1.1 200 .*"name":"early"/s);
  expect(await hub.stop()).toBe(0);
});
