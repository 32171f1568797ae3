// Link bytes of a pool beside one hub and one direct node, all under the same churn.
// Usage: npm run bench -- pool [hubs] [services] [changes]
import { cpus } from "node:os";
import { startPool } from "../test/coordinator/pool.js";
import { Client, mustRun, startControlPlane, startLink, startSite } from "../test/lab/index.js";
import { churn, createServices, RESOURCES } from "./parts/service-churn.js";

const TARGET_RATIO = 1.5;
const OPENYURT_MB = 370;

const [hubs = 10, services = 1_000, changes = 600] = process.argv.slice(2).map(Number);
if (![hubs - 1, services, changes].every((count) => Number.isInteger(count) && count > 0)) {
  console.error("Give the hubs (at least 2), Services and changes as whole numbers, such as 10 1000 600.");
  process.exit(1);
}

async function megabytes(pid: number | undefined): Promise<number> {
  return Math.round(Number(await mustRun("ps", ["-o", "rss=", "-p", String(pid)])) / 1024);
}

const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
const kilobytes = (bytes: number) => `${Math.round(bytes / 1000)} kB`;

const cp = await startControlPlane();
await cp.admin.applyFile(new URL("../deploy/hub-rbac.yaml", import.meta.url));
await createServices(cp, services);
const pool = await startPool(cp, { size: 1 });
while (pool.sites.length < hubs) await pool.add();
const [leader, lone, directLink] = [await pool.leader(), await startSite(cp), await startLink(cp.port)];
try {
  const followers = pool.sites.filter((site) => site !== leader);
  const direct = new Client({ ...lone.direct.target, url: directLink.url });
  const links = [[directLink], [lone.link], pool.sites.map(({ link }) => link)];
  const wireBytes = () => links.map((group) => sum(group.map((link) => link.bytes)));
  const before = wireBytes();

  const clients = [direct, lone.hub, ...followers.map(({ hub }) => hub), leader.hub];
  const { sentAt, received } = await churn(cp, clients, services, changes);

  const wire = wireBytes().map((bytes, index) => bytes - before[index]);
  const resourceBytes = async ({ hub }: typeof lone) =>
    sum(
      await Promise.all(Object.keys(RESOURCES).map((resource) => hub.metric("edgehub_link_bytes_total", { resource }))),
    );
  const [one, all] = [await resourceBytes(lone), sum(await Promise.all(pool.sites.map(resourceBytes)))];
  const delay = (group: Map<number, number>[]) => {
    const ms = group.flatMap((times) => [...times].map(([change, at]) => at - sentAt[change])).sort((a, b) => a - b);
    return [0.5, 0.99].map((share) => `${Math.round(ms[Math.floor(ms.length * share)])} ms`).join(" | ");
  };

  console.log(`\n${services} Services and slices, ${changes} changes. ${cpus().length} x ${cpus()[0].model}\n`);
  console.log("| Setup | Bytes of these resources | All bytes on the links | Delay, median | Delay, 99% |");
  console.log("| --- | --- | --- | --- | --- |");
  console.log(`| One direct node | | ${kilobytes(wire[0])} | ${delay(received.slice(0, 1))} |`);
  console.log(`| One hub | ${kilobytes(one)} | ${kilobytes(wire[1])} | ${delay(received.slice(1, 2))} |`);
  console.log(
    `| ${hubs} hubs in a pool | ${kilobytes(all)} | ${kilobytes(wire[2])} | ${delay(received.slice(2, -1))} |`,
  );
  const verdict = all / one <= TARGET_RATIO ? "met" : "MISSED";
  console.log(`\nThe pool to one hub: ${(all / one).toFixed(2)}. Target, at most ${TARGET_RATIO}: ${verdict}`);
  console.log(
    `All bytes: ${Math.round(100 * (1 - wire[2] / (hubs * wire[0])))}% less than ${hubs} times the direct node's`,
  );
  console.log(
    `etcd: ${await megabytes(pool.etcd.pid)} MB resident. OpenYurt publishes ${OPENYURT_MB} MB for its coordinator`,
  );
} finally {
  await Promise.all([pool.stop(), lone.stop(), directLink.stop()]);
  await cp.stop();
}
