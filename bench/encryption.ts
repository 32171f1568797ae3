// What --cache-key-file costs, as two hubs side by side. Usage: npm run bench -- encryption
import { randomBytes } from "node:crypto";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  clusterRoleBinding,
  type Hub,
  pod,
  scratchDir,
  serviceAccount,
  startControlPlane,
  startSite,
} from "../test/lab/index.js";
import { cacheOf, filesIn } from "../test/operations/files.js";

const PODS = 500;
const VIEWS = 60;
const TICKS_PER_SECOND = 100;
const MEBIBYTE = 2 ** 20;

function cpuSeconds({ pid }: Hub): number {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").slice(11, 13);
  return (Number(user) + Number(system)) / TICKS_PER_SECOND;
}

const cp = await startControlPlane();
await cp.admin.apply(serviceAccount("default"));
for (let index = 0; index < PODS; index++)
  await cp.admin.create(pod(`app-${index}`, { nodeName: `node-${index % 50}`, secrets: [`app-${index}`] }));
const keyFile = join(scratchDir("key"), "cache.key");
writeFileSync(keyFile, randomBytes(32));
const withKey = ["--cache-key-file", keyFile];
const sites = [await startSite(cp), await startSite(cp, { args: withKey })];
const hubs = sites.map(({ hub }) => hub);
const authorization = `Bearer ${await cp.serviceAccountToken("default", "default")}`;
await cp.admin.apply(
  clusterRoleBinding("reader", "cluster-admin", [{ kind: "ServiceAccount", name: "default", namespace: "default" }]),
);

/** The CPU time that each hub spends on one list of every view. */
async function listAll(): Promise<number[]> {
  const before = hubs.map(cpuSeconds);
  for (let view = 0; view < VIEWS; view++) {
    for (const hub of hubs) {
      const { json } = await hub.request("GET", `/api/v1/pods?labelSelector=!no-${view}`, {
        headers: { authorization },
      });
      if (json.items?.length !== PODS) throw new Error(`a list failed: ${json.message}`);
    }
  }
  return hubs.map((hub, at) => cpuSeconds(hub) - before[at]);
}

function compare(what: string, [plain, encrypted]: number[], unit: string): void {
  console.log(
    `${what}: ${(encrypted / plain).toFixed(2)} times (${encrypted.toFixed(1)} against ${plain.toFixed(1)} ${unit})`,
  );
}

compare("CPU to list and store", await listAll(), "s");
for (const site of sites) {
  await site.goOffline();
  await site.hub.restart();
}
compare("CPU to list from disk", await listAll(), "s");
const { bytes } = (await hubs[0].status()).cache;
for (const hub of hubs) await hub.stop();
const sizeOf = ({ cacheDir }: Hub) => filesIn(cacheDir).reduce((sum, file) => sum + statSync(file).size, 0) / MEBIBYTE;
compare(`Disk for ${(bytes / MEBIBYTE).toFixed(0)} MiB of objects`, hubs.map(sizeOf), "MiB");

const startCpu = async (args: string[]): Promise<number> => {
  await hubs[0].restart({ args });
  const seconds = cpuSeconds(hubs[0]);
  await hubs[0].stop();
  return seconds;
};
compare("CPU of the start that turns the key on", [await startCpu([]), await startCpu(withKey)], "s");
const { code, stdout } = await cacheOf(hubs[0], ...withKey)("verify");
if (code !== 0) throw new Error(stdout);
for (const site of sites) await site.stop();
await cp.stop();
