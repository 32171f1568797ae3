// Link bytes of ten informers behind the hub, against one that is direct. Usage: npm run bench -- traffic
import { isDeepStrictEqual } from "node:util";
import { endpointSlice, service, startControlPlane, startLink, startSite, until } from "../test/lab/index.js";
import { Reflector } from "../test/model/reflector.js";
import { Transport } from "../test/model/transport.js";

const SERVICES = 1_000;
const INFORMERS = 10;
const CUTS = 5;
/** Before each cut, and as many again during it. One in five is to a Service, and the rest to slices. */
const CHANGES = 50;
const TARGET_RATIO = 1.2;
const PATHS = ["/api/v1/services", "/apis/discovery.k8s.io/v1/endpointslices"];

function slice(index: number, generation: number) {
  const endpoints = [0, 1, 2].map((pod) => ({
    addresses: [`10.${100 + (index >> 8)}.${index & 255}.${1 + ((generation + pod) % 250)}`],
    conditions: { ready: true },
    nodeName: `node-${(index + pod) % 50}`,
  }));
  return endpointSlice(`app-${index}-1`, `app-${index}`, endpoints);
}

/** Watches Services and their slices in protobuf, as kube-proxy does. */
function informer(transport: Transport): Reflector[] {
  return PATHS.map((path) => new Reflector(transport, { path, protobuf: true }));
}

const cp = await startControlPlane();
const { admin } = cp;
await admin.applyFile(new URL("../deploy/hub-rbac.yaml", import.meta.url));
const WRITERS = 8;
await Promise.all(
  Array.from({ length: WRITERS }, async (_, first) => {
    for (let index = first; index < SERVICES; index += WRITERS) {
      await admin.create(service(`app-${index}`, { spec: { selector: { app: `app-${index}` } } }));
      await admin.create(slice(index, 0));
    }
  }),
);

const site = await startSite(cp);
const directLink = await startLink(cp.port);
const directTransport = new Transport(await cp.nodeTarget("direct", directLink.url), "direct");
const direct = informer(directTransport);
const onHub = Array.from({ length: INFORMERS }, (_, index) =>
  informer(new Transport(site.hub.target, `informer-${index}`)),
);

let changes = 0;
/** The newest version of each resource. */
const newest = [0, 0];

async function churn(): Promise<void> {
  for (let count = 0; count < CHANGES; count++) {
    const index = (++changes * 37) % SERVICES;
    const ofService = changes % 5 === 0;
    const changed = ofService
      ? await admin.patch(service(`app-${index}`), { metadata: { annotations: { change: String(changes) } } })
      : await admin.patch(slice(index, 0), { endpoints: slice(index, changes).endpoints });
    newest[ofService ? 0 : 1] = Number(changed.metadata.resourceVersion);
  }
}

async function caughtUp(): Promise<void> {
  const isCurrent = ({ version, store }: Reflector, at: number) => store.size >= SERVICES && version >= newest[at];
  await until(() => [direct, ...onHub].every((each) => each.every(isCurrent)), "the informers to catch up", 120_000);
}

try {
  await caughtUp();
  const start = { hub: site.link.bytes, direct: directLink.bytes };
  for (let cut = 0; cut < CUTS; cut++) {
    await churn();
    await caughtUp();
    await Promise.all([site.goOffline(), directLink.cut()]);
    await churn();
    await Promise.all([site.goOnline(), directLink.restore()]);
    await caughtUp();
  }
  if (!onHub.every((each) => each.every(({ store }, at) => isDeepStrictEqual(store, direct[at].store))))
    throw new Error("An informer on the hub differs from the direct one.");

  const row = (name: string, hub: number, one: number) =>
    console.log(`| ${name} | ${hub} | ${one} | ${(hub / one).toFixed(2)} |`);
  console.log(`\nLink bytes both ways, TLS included. ${SERVICES} Services and slices, ${changes} changes.\n`);
  console.log(`| Phase | ${INFORMERS} on the hub | 1 direct | Ratio |\n| --- | --- | --- | --- |`);
  row("Start", start.hub, start.direct);
  row(`Churn and ${CUTS} cuts`, site.link.bytes - start.hub, directLink.bytes - start.direct);
  row("All", site.link.bytes, directLink.bytes);
  const met = site.link.bytes / directLink.bytes <= TARGET_RATIO;
  console.log(`\nTarget, at most ${TARGET_RATIO} times one direct informer: ${met ? "met" : "MISSED"}`);
  if (!met) process.exitCode = 1;
} finally {
  await Promise.all([direct, ...onHub].flat().map((reflector) => reflector.stop()));
  directTransport.close();
  await Promise.all([site.stop(), directLink.stop()]);
  await cp.stop();
}
