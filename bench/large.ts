// Peak memory, and the time from start to an offline answer, with a large view. Usage: npm run bench -- large [slices...]
import { setTimeout as sleep } from "node:timers/promises";
import {
  type ControlPlane,
  type Hub,
  hubFlags,
  KUBELET_HEADERS,
  pod,
  spawnEdgehub,
  startSite,
  until,
} from "../test/lab/index.js";
import { bareNodeMs } from "./parts/bare-node.js";
import { NODE_NAME, startCloud } from "./parts/contenders.js";
import { Growth } from "./parts/growth.js";
import { download, Watchers } from "./parts/load.js";
import { cpuMs, figure, peakMb, printMachine, printTable, takeTurns, verdict } from "./parts/measure.js";
import { AS_JSON, CLIENT_GO, fillSlices, SLICES, sizesFrom } from "./parts/slices.js";

const PODS = 100;
const KUBELETS_PODS = `/api/v1/pods?fieldSelector=spec.nodeName=${NODE_NAME}&limit=500&resourceVersion=0`;
const ANY_VERSION = `${SLICES}?resourceVersion=0`;
const READERS = 3;
const START_ROUNDS = 3;
const TARGET = { peakMb: 200, start: { times: 3, plusMs: 500 } };

/** A watch, three readers at once three times over, and a list that must go to the cloud again. */
async function listAndServe(cp: ControlPlane, hub: Hub, headers: Record<string, string>): Promise<number> {
  const { resourceVersion } = (await cp.admin.get(`${SLICES}?limit=1`)).metadata;
  const watch = new Watchers();
  await watch.open(hub, `${SLICES}?watch=true&resourceVersion=${resourceVersion}`, headers, 1);
  await until(async () => (await download(hub, ANY_VERSION, headers)).source === "cache", "a live mirror", 60_000);
  for (let round = 0; round < 3; round++)
    await Promise.all(Array.from({ length: READERS }, () => download(hub, ANY_VERSION, headers)));
  // If the cloud is slow to respond, the hub answers from the cache and never holds a second copy of the list.
  await until(async () => (await download(hub, SLICES, headers)).source === "cloud", "a list from the cloud", 120_000);
  watch.close();
  return (await download(hub, ANY_VERSION, { ...headers, "accept-encoding": "identity" })).bytes;
}

/** Measures from the spawn until the last byte of the response. */
async function timeStart(hub: Hub, flags: string[], path: string, headers: Record<string, string>) {
  const started = performance.now();
  const program = spawnEdgehub(flags);
  try {
    for (;;) {
      const answer = await download(hub, path, headers).catch((error) => {
        if (error.code !== "ECONNREFUSED" || !program.running) throw error;
      });
      if (answer) return { ms: performance.now() - started, cpu: cpuMs(program.pid) };
      await sleep(5);
    }
  } finally {
    await program.kill();
  }
}

const sizes = sizesFrom(process.argv.slice(2));
const [peaks, starts]: string[][][] = [[], []];
const growth = new Growth(sizes);
const cp = await startCloud();
try {
  for (let index = 0; index < PODS; index++) await cp.admin.create(pod(`pod-${index}`, { nodeName: NODE_NAME }));
  for (const size of sizes) {
    await fillSlices(cp, size);
    for (const [format, headers] of Object.entries({ protobuf: CLIENT_GO, JSON: AS_JSON })) {
      console.error(`${figure(size)} slices in ${format}`);
      const { hub, kubeconfig, link, stop } = await startSite(cp, { nodeName: NODE_NAME });
      await download(hub, KUBELETS_PODS, KUBELET_HEADERS);
      const before = cpuMs(hub.pid as number);
      await download(hub, ANY_VERSION, headers);
      growth.add(`First list, read and stored, ${format}`, "linear", cpuMs(hub.pid as number) - before);
      const bytes = await listAndServe(cp, hub, headers);
      const peak = peakMb(hub.pid as number);
      const target = `${TARGET.peakMb} MB, ${verdict(peak <= TARGET.peakMb)}`;
      peaks.push([figure(size), format, `${figure(bytes / 1e6)} MB`, `${figure(peak)} MB`, target]);

      await Promise.all([hub.kill(), link.cut()]);
      const flags = hubFlags({ kubeconfig, nodeName: NODE_NAME }, hub);
      const runs = [
        async () => ({ ms: bareNodeMs(), cpu: 0 }),
        () => timeStart(hub, flags, KUBELETS_PODS, KUBELET_HEADERS),
        () => timeStart(hub, flags, ANY_VERSION, headers),
      ];
      const [bare, pods, slices] = await takeTurns(runs, START_ROUNDS, (run) => run());
      const limit = bare.ms * TARGET.start.times + TARGET.start.plusMs;
      const cells = [pods, slices].map(({ ms, cpu }) => `${figure(ms)} ms (${figure(cpu)}), ${verdict(ms <= limit)}`);
      starts.push([figure(size), format, `${figure(bare.ms)} ms`, `${figure(limit)} ms`, ...cells]);
      growth.add(`Start, and all the slices from disk, ${format}`, "linear", slices.cpu);
      await stop();
    }
  }
} finally {
  await cp.stop();
}

printMachine();
printTable("The hub's peak resident memory.", ["Slices", "Format", "The list", "Peak", "Target"], peaks);
printTable(
  "From start to the first offline answer. Medians. In brackets, the hub's ms of CPU.",
  ["Slices on disk", "Format", "Bare `node`", "Target", `Kubelet's ${PODS} pods`, "All the slices"],
  starts,
);
growth.print();
