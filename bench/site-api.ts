// What the site API costs a hub, and how much it delays kubelet. Usage: npm run bench -- site-api
import { setTimeout as sleep } from "node:timers/promises";
import { freePort, KUBELET_HEADERS, runEdgehub, startControlPlane, startSite, until } from "../test/lab/index.js";
import { clientOf, saved } from "../test/site-api/support.js";
import { figure, median, printMachine, printTable, residentMb } from "./parts/measure.js";
import { CLIENT_GO, fillSlices, SLICES } from "./parts/slices.js";

const SLICE_COUNT = 5_000;
const CLIENTS = 30;
const GETS = 200;

const cp = await startControlPlane();
await fillSlices(cp, SLICE_COUNT);
await until(() => cp.admin.applyFile(new URL("../deploy/hub-rbac.yaml", import.meta.url)));
const site = await startSite(cp, { args: ["--site-port", String(await freePort())] });
const { hub } = site;
const kubelet = hub.withHeaders(KUBELET_HEADERS);
const nodePath = `/api/v1/nodes/${site.nodeName}`;
await until(async () => (await hub.request("GET", SLICES, { headers: CLIENT_GO })).status === 200);
await kubelet.request("GET", nodePath);
await site.goOffline();

async function row(what: string): Promise<string[]> {
  const times = [];
  for (let count = 0; count < GETS; count++) {
    const startedAt = performance.now();
    if ((await kubelet.request("GET", nodePath)).status !== 200) throw new Error("kubelet's read failed");
    times.push(performance.now() - startedAt);
    await sleep(20);
  }
  return [what, ...[median(times), Math.max(...times), residentMb(hub.pid)].map(figure)];
}

const rows = [await row("Never used")];
const root = clientOf(saved(await runEdgehub(["kubeconfig", "--serve-port", String(hub.ports.serve)])));
await root.request("GET", "/api/v1/nodes");
rows.push(await row("After one list of Nodes"));

let [isBusy, lists] = [true, 0];
const listing = Array.from({ length: CLIENTS }, async () => {
  for (; isBusy; lists++) {
    const watch = await root.watch(`${SLICES}?timeoutSeconds=1`, { timeoutMs: 300_000 });
    await until(() => watch.ended, "a list", 300_000);
    if (watch.events.length !== SLICE_COUNT) throw new Error(`a list had ${watch.events.length} slices`);
  }
});
rows.push(await row(`${CLIENTS} clients read ${SLICE_COUNT} slices again and again`));
isBusy = false;
await Promise.all(listing);

printMachine();
printTable(
  `Kubelet's cached GET, beside ${lists} whole reads`,
  ["The site API", "Median ms", "Worst ms", "Resident MB"],
  rows,
);
await site.stop();
await cp.stop();
