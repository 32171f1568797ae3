import { connect, createServer } from "node:net";
import { afterAll, beforeAll, test, vi } from "vitest";
import { sleep } from "../../src/base/async/time.js";
import { configMap, startControlPlane, startLink, until } from "../lab/index.js";
import { during, json, listen, PATIENCE_MS, startCloud } from "./rig.js";

const MAPS = "/api/v1/namespaces/default/configmaps";
const watchOf = (name) => `${MAPS}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D${name}`;

// These tests mostly wait, each on a link of its own.
vi.setConfig({ maxConcurrency: 20 });

let cp: Awaited<ReturnType<typeof startControlPlane>>;
beforeAll(async () => {
  cp = await startControlPlane();
});
afterAll(() => cp?.stop());

async function newLink(context) {
  const link = await startLink(cp.port);
  context.onTestFinished(() => link.stop());
  return link;
}

/** An online client whose connection receives a watch event in every tick. */
async function receivingEvents(context, name) {
  const link = await newLink(context);
  const rig = startCloud(context, link.url, cp.admin.target);
  const watching = await rig.watch(watchOf(name));
  during(context, async (signal) => {
    for (let n = 0; !signal.aborted; n++) {
      await cp.admin.apply(configMap(name, { n: String(n) }));
      await sleep(100, signal);
    }
  });
  await until(() => watching.text.includes("MODIFIED"));
  return { ...rig, link, watching };
}

test.concurrent.for(["up", "down"])("a stall %s is an outage, even while events arrive", async (way, context) => {
  const { link, call, reaches, states, cloud, clock } = await receivingEvents(context, `all-${way}`);
  await link.stallOneWay(way);
  const since = clock();
  const write = call("POST", MAPS, { body: json(configMap(`write-${way}`)) }).catch(Object);
  await until(() => cloud.link.state === "offline" || clock() - since > 15_000, "a verdict", PATIENCE_MS);
  context.expect(cloud.link).toMatchObject({ state: "offline", cause: "stalled" });
  context.expect(await write).toMatchObject({ failure: "stalled", maybeSent: true });
  await link.restoreNewConnectionsOnly();
  context.expect(await reaches("online")).toBeLessThan(10_000);
  context.expect(states).toEqual(["online", "offline", "online"]);
});

test.concurrent.for(["up", "down"])("requests leave a connection that stalls %s", async (way, context) => {
  const { link, call, states } = await receivingEvents(context, `existing-${way}`);
  await link.stallOneWay(way, "existing");
  const read = await call("GET", "/version", { signal: AbortSignal.timeout(40_000) });
  const write = await call("POST", MAPS, { body: json(configMap(`after-${way}`)) });
  context.expect([read.status, write.status, states]).toEqual([200, 201, ["online"]]);
});

test.concurrent.for(["up", "down"])("new connections that stall %s fail only their requests", async (way, context) => {
  const { link, call, states, watching } = await receivingEvents(context, `new-${way}`);
  await link.stallOneWay(way, "new");
  const asCaller = () => call("GET", "/version", { credentialMode: "caller" });
  await context.expect(asCaller()).rejects.toMatchObject({ failure: "stalled", maybeSent: false });
  context.expect((await call("GET", "/version")).status).toBe(200);
  await link.restoreNewConnectionsOnly();
  context.expect((await asCaller()).status).toBe(200);
  context.expect([states, watching.error]).toEqual([["online"], undefined]);
});

test.concurrent("a watch with 15 s of events queued on a narrow link is not taken for a stall", async (context) => {
  const labels = { queued: "yes" };
  for (let n = 0; n < 60; n++) await cp.admin.create(configMap(`queued-${n}`, { a: "x".repeat(5_000) }, { labels }));
  const link = await newLink(context);
  link.slow({ bytesPerSecond: 20_000, delayMs: 300 });
  const { watch, call, states } = startCloud(context, link.url, cp.admin.target);
  const watching = await watch(`${MAPS}?watch=true&labelSelector=queued`);
  context.expect((await call("GET", "/version")).status).toBe(200);
  await until(() => watching.error || watching.text.split("\n").length > 60, "all events", PATIENCE_MS);
  context.expect([states, watching.error]).toEqual([["online"], undefined]);
});

test.concurrent("a proxy that takes 5 s for each CONNECT carries the node and callers", async (context) => {
  const proxy = createServer((near) =>
    near.once("data", async () => {
      await sleep(5_000);
      const far = connect(cp.port, "127.0.0.1").on("error", () => {});
      near.on("close", () => far.destroy()).write("HTTP/1.1 200 OK\r\n\r\n");
      near.pipe(far).pipe(near);
    }),
  );
  const proxyUrl = new URL(`http://127.0.0.1:${await listen(context, proxy)}`);
  const { call, reaches } = startCloud(context, cp.url, cp.admin.target, { proxyUrl });
  await reaches("online");
  context.expect((await call("GET", "/version", { credentialMode: "caller" })).status).toBe(200);
});

test.concurrent("a listener that throws stops neither the link nor other listeners", async (context) => {
  const link = await newLink(context);
  const { cloud, log, call } = startCloud(context, link.url, cp.admin.target);
  const heard = [];
  context.onTestFinished(
    cloud.linkChanged.add(() => {
      throw new Error("a bug");
    }),
  );
  cloud.linkChanged.add(({ state }) => heard.push(state));
  await until(() => heard.length === 1);
  await link.cut();
  await until(() => heard.length === 2);
  await link.restore();
  await until(() => heard.length === 3);
  context.expect(heard).toEqual(["online", "offline", "online"]);
  context.expect((await call("GET", "/version")).status).toBe(200);
  context.expect(log.lines.filter(({ cause }) => cause === "a bug")).toHaveLength(3);
});

test.concurrent("a client that has stopped comes online when it is run again", async (context) => {
  const { cloud, call, reaches, stop } = startCloud(context, cp.url, cp.admin.target);
  await reaches("online");
  await stop();
  during(context, (signal) => cloud.run(signal));
  await until(() => cloud.link.state === "online");
  context.expect((await call("GET", "/version")).status).toBe(200);
});
