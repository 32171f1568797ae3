// Link bytes, latency and memory of a hub with a gateway, beside one that goes direct. The idle node needs root.
// Usage: npm run bench -- gateway [all|slices|idle] [the idle node's minutes each way, up to 12]
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import {
  type ControlPlane,
  endpointSlice,
  type Json,
  type Site,
  startControlPlane,
  startSite,
  until,
  waitForGateway,
} from "../test/lab/index.js";
import { checkNodeRequirements } from "../test/lab/node/requirements.js";
import { Reflector } from "../test/model/reflector.js";
import { Transport } from "../test/model/transport.js";
import { idleRows } from "./parts/gateway-idle.js";
import { scaled, startCounting, TRAFFIC_HEADS, type Traffic, trafficRow } from "./parts/link-traffic.js";
import { figure, median, peakMb, printMachine, printTable, refuse, residentMb, verdict } from "./parts/measure.js";
import { CLIENT_GO, fillSlices, SLICES } from "./parts/slices.js";

const SLICE_COUNT = 5_000;
const CHANGES = 200;
/** The changes take turns among this many slices. */
const CHANGING = 20;
const TARGET = { small: 8, large: 40, relist: 10, unchangedBytes: 2_000, laterMs: 20, moreMb: 10 };

/** Both arrays have the hub with a gateway first. */
interface Bench {
  cp: ControlPlane;
  sites: Site[];
  informers: Reflector[];
}

/** When each informer last took in a change. */
const arrivals = [0, 0];

function endpoint(slice: string, index: number, generation = 0): Json {
  const name = `${slice}-7d9c6b5f48-${randomUUID().slice(0, 5)}`;
  return {
    addresses: [`10.${50 + generation}.${index}.${1 + Math.floor(Math.random() * 250)}`],
    conditions: { ready: true, serving: true, terminating: false },
    nodeName: `shop-${index}`,
    targetRef: { kind: "Pod", namespace: "default", name, uid: randomUUID() },
  };
}

function caughtUp({ informers }: Bench, { metadata }: Json): Promise<unknown> {
  const isCurrent = ({ version }: Reflector) => version >= Number(metadata.resourceVersion);
  return until(() => informers.every(isCurrent), "the informers to catch up", 120_000);
}

async function counted({ sites }: Bench, work: () => Promise<unknown>): Promise<Traffic[]> {
  const counters = await Promise.all(sites.map(({ link }) => startCounting(link)));
  await work();
  return Promise.all(counters.map((read) => read()));
}

/** Two changes in three turn an endpoint ready or not, and the third replaces its pod. Each is sent alone. */
async function changeEndpoints(bench: Bench, size: number): Promise<{ traffic: Traffic[]; laterMs: number }> {
  const slices: Json[] = [];
  for (let index = 0; index < CHANGING; index++) {
    const name = `of-${size}-${index}`;
    const endpoints = Array.from({ length: size }, (_, at) => endpoint(name, at));
    slices.push(await bench.cp.admin.create(endpointSlice(name, name, endpoints)));
  }
  await caughtUp(bench, slices.at(-1));
  const delays: number[] = [];
  const traffic = await counted(bench, async () => {
    for (let change = 0; change < CHANGES; change++) {
      const [{ metadata, endpoints }, at] = [slices[change % CHANGING], (change * 7) % size];
      const ready = !endpoints[at].conditions.ready;
      if (change % 3 === 2) endpoints[at] = endpoint(metadata.name, at, change);
      else endpoints[at].conditions = { ready, serving: ready, terminating: false };
      const annotations = {
        "endpoints.kubernetes.io/last-change-trigger-time": new Date().toISOString().replace(/\.\d+/, ""),
      };
      await caughtUp(
        bench,
        await bench.cp.admin.patch(slices[change % CHANGING], { metadata: { annotations }, endpoints }),
      );
      delays.push(arrivals[0] - arrivals[1]);
    }
  });
  return { traffic: traffic.map((each) => scaled(each, 1 / CHANGES)), laterMs: median(delays) };
}

/** The count includes the new connections. The gateway restarts too, so it knows nothing of the hub. */
async function relist(bench: Bench): Promise<Traffic[]> {
  const { cp, sites } = bench;
  await Promise.all(sites.map((site) => site.goOffline()));
  let last: Json;
  for (let index = 50; index < SLICE_COUNT; index += 100) {
    const slice = endpointSlice(`app-${String(index).padStart(6, "0")}-1`, "");
    // One in five is deleted.
    if (index % 500 === 50) await cp.admin.delete(slice);
    else
      last = await cp.admin.patch(
        slice,
        [{ op: "replace", path: "/endpoints/0/conditions/ready", value: false }],
        "json",
      );
  }
  await sites[0].gateway.restart();
  await cp.compactHistory();
  return counted(bench, async () => {
    await Promise.all(sites.map((site) => site.goOnline()));
    await caughtUp(bench, last);
  });
}

async function sliceTables(): Promise<{ rows: string[][]; costs: string[][] }> {
  const cp = await startControlPlane();
  await cp.admin.applyFile(new URL("../deploy/hub-rbac.yaml", import.meta.url));
  await fillSlices(cp, SLICE_COUNT);
  const sites = [await startSite(cp, { gateway: { mode: "preferred" } }), await startSite(cp)];
  await waitForGateway(sites[0].hub, "in-use");
  await sleep(3_000);
  const memory = (read: (pid: number) => number) => sites.map(({ hub }) => read(hub.pid));
  const idleMb = memory(residentMb);
  const informers = sites.map(({ hub }, index) => {
    const changed = () => {
      arrivals[index] = performance.now();
    };
    const listener = { changed, complete() {} };
    return new Reflector(new Transport(hub.target, "kube-proxy"), { path: SLICES, protobuf: true, listener });
  });
  const bench = { cp, sites, informers };
  try {
    await until(() => informers.every(({ store }) => store.size >= SLICE_COUNT), "the first lists", 120_000);
    const gzipped = (await cp.admin.request("GET", SLICES, { headers: CLIENT_GO })).body.length;
    const listAgain = async ({ hub }: Site) => {
      const { headers, decoded } = await hub.request("GET", SLICES, { headers: CLIENT_GO });
      if (headers["x-edgehub-source"] !== "cloud" || decoded.length < gzipped)
        throw new Error("A list was not forwarded.");
    };
    const unchanged = await counted(bench, () => Promise.all(sites.map(listAgain)));
    const relisted = await relist(bench);
    const [small, large] = [await changeEndpoints(bench, 5), await changeEndpoints(bench, 100)];
    const [through, direct] = informers.map(({ store }) => JSON.stringify([...store].sort()));
    if (through !== direct || (await sites[0].hub.status()).gateway.wrongBases > 0)
      throw new Error("The informers differ, or a delta had a wrong base.");

    const row = (work: string, [a, b]: Traffic[], text: string, maxBytes: number) =>
      trafficRow(work, a, b, { text, maxBytes });
    const cost = (measure: string, [a, b]: number[], max: number, unit: string) => {
      if (a - b > max) process.exitCode = 1;
      const both = b === 0 ? ["", ""] : [a, b].map((value) => `${figure(value)} ${unit}`);
      return [measure, ...both, `${figure(a - b)} ${unit}`, `${max} ${unit}, ${verdict(a - b <= max)}`];
    };
    return {
      rows: [
        row(
          "A change to one endpoint, in slices of 5",
          small.traffic,
          `1/${TARGET.small}`,
          small.traffic[1].bytes / TARGET.small,
        ),
        row("The same in slices of 100", large.traffic, `1/${TARGET.large}`, large.traffic[1].bytes / TARGET.large),
        row(
          "A relist of 5,000 slices, of which 1% changed",
          relisted,
          `1/${TARGET.relist} of ${figure(gzipped)}`,
          gzipped / TARGET.relist,
        ),
        row("The same list again, unchanged", unchanged, figure(TARGET.unchangedBytes), TARGET.unchangedBytes),
      ],
      costs: [
        cost("An event's median delay, slices of 5", [small.laterMs, 0], TARGET.laterMs, "ms"),
        cost("The same, slices of 100", [large.laterMs, 0], TARGET.laterMs, "ms"),
        cost("The hub's memory, idle", idleMb, TARGET.moreMb, "MB"),
        cost("The hub's memory, at the end", memory(residentMb), TARGET.moreMb, "MB"),
        cost("The hub's memory, at its peak", memory(peakMb), TARGET.moreMb, "MB"),
      ],
    };
  } finally {
    await Promise.all(informers.map((informer) => informer.stop()));
    await Promise.all(sites.map((site) => site.stop()));
    await cp.stop();
  }
}

const [part = "all", minutes = "10"] = process.argv.slice(2);
if (!["all", "slices", "idle"].includes(part) || !/^([1-9]|1[0-2])$/.test(minutes))
  refuse("Give all, slices or idle, and then up to 12 minutes, such as: idle 10.");
if (part !== "slices") await checkNodeRequirements().catch((error) => refuse(error.message));
const { rows, costs } = part === "idle" ? { rows: [], costs: [] } : await sliceTables();
if (part !== "slices") rows.push(...(await idleRows(Number(minutes))));
printMachine();
printTable("The link both ways, TLS included.", TRAFFIC_HEADS, rows);
if (costs.length > 0) printTable("What the gateway adds.", ["Measure", "Gateway", "Direct", "Added", "Target"], costs);
