import { once } from "node:events";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { MAX_EARLY } from "../../src/proxy/server/early-port.js";
import { pod, service, until } from "../lab/index.js";
import { getRequest, openSocket } from "../proxy/limits/bad-clients.js";
import { names, podsOf } from "./kubelet-requests.js";
import { useCloud } from "./setup.js";
import { startHalfway } from "./start-halfway.js";

const cloud = useCloud();

test("a request that comes while the hub starts is answered from the cache, whatever came before it", async () => {
  const { hub, nodeName, goOffline } = await cloud.site();
  await cloud.cp.admin.create(pod("early", { nodeName }));
  expect(names(await hub.request("GET", podsOf(nodeName)))).toEqual(["early"]);
  await goOffline();
  const finishStart = await startHalfway(hub);

  const others = [];
  onTestFinished(() => others.forEach((socket) => void socket.destroy()));
  while (others.length < MAX_EARLY) others.push(await openSocket(hub.ports.proxy));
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

/** Makes one file slow to read, which the hub reads after it has opened the pods' port and before it has its filters. */
const SLOW_BOOT_ID = `import fs from "node:fs";
const { readFile } = fs.promises;
fs.promises.readFile = async (path, ...rest) => {
  if (String(path).endsWith("boot_id")) await new Promise((resolve) => setTimeout(resolve, 2000));
  return readFile(path, ...rest);
};`;

test("a watch that reaches the pods' port while the hub starts is filtered", async () => {
  const { admin, ca } = cloud.cp;
  const { certFile, keyFile } = await ca.issue({ commonName: "hub", hosts: ["127.0.0.1"] });
  const { hub } = await cloud.mightySite({ args: ["--tls-cert-file", certFile, "--tls-private-key-file", keyFile] });
  const meta = { labels: { early: "yes" }, annotations: { "svc.openyurt.io/discard": "true" } };
  await admin.create(service("discarded", { ...meta, spec: { type: "LoadBalancer" } }));
  await admin.create(service("shown", meta));
  const token = await cloud.cp.serviceAccountToken("default", "proxy");
  await cloud.allowAll("system:serviceaccount:default:proxy");
  const kubeProxy = hub.secure({ ca: ca.cert, token }).withHeaders({ "user-agent": "kube-proxy/v1.34.3" });
  // A token that the hub knows is let in without the cloud.
  expect((await kubeProxy.request("GET", "/api/v1/services")).status).toBe(200);

  await hub.kill();
  const started = hub.restart({
    env: { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(SLOW_BOOT_ID)}` },
  });
  const path = "/api/v1/services?labelSelector=early&resourceVersion=0";
  const watch = await until(() => kubeProxy.watch(path).catch(() => undefined), "the pods' port to open");
  await started;
  const seen = () => watch.events.map(({ object }) => object.metadata.name);
  await until(() => seen().includes("shown"));
  expect(seen()).toEqual(["shown"]);
});
