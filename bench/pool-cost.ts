// What a managed pool and a site Lease cost each node in link bytes, disk writes and memory, beside a hub alone.
// Usage: npm run bench -- pool-cost [seconds]
import { setTimeout as sleep } from "node:timers/promises";
import { clusterRoleBinding, type Site, serviceAccount, startControlPlane, until } from "../test/lab/index.js";
import {
  labelPool,
  type PoolSite,
  startPoolController,
  startPoolSite,
  untilPoolSettles,
} from "../test/lab/managed-pool.js";
import { lease, leasePath, untilOutcome } from "../test/site-leases/setup.js";
import { figure, printMachine, printTable, refuse, residentMb, verdict, writtenBytes } from "./parts/measure.js";
import { churn, createServices } from "./parts/service-churn.js";

const TARGET_MB = 20;
const [SERVICES, CHANGES] = [1_000, 600];
/** client-go's usual times. */
const ELECTION = { retryMs: 2_000, leaseSeconds: 15 };
const DAY_SECONDS = 86_400;

// A caller's rights are reviewed every five minutes, so a shorter run would miss that cost.
const [seconds = 310] = process.argv.slice(2).map(Number);
if (!(seconds > 0)) refuse("Give the length of the election as seconds, such as 310.");

const cp = await startControlPlane();
const controller = await startPoolController(cp);
await cp.admin.create(serviceAccount("operator"));
await cp.admin.create(
  clusterRoleBinding("operator", "cluster-admin", [{ kind: "ServiceAccount", namespace: "default", name: "operator" }]),
);
const headers = { authorization: `Bearer ${await cp.serviceAccountToken("default", "operator")}` };

const sites: PoolSite[] = [];
async function start(name: string, ...args: string[]): Promise<PoolSite> {
  sites.push(await startPoolSite(cp, name, { args }));
  return sites.at(-1);
}

async function formPool(pool: string, ...args: string[]): Promise<PoolSite[]> {
  const names = [1, 2, 3].map((index) => `${pool}-${index}`);
  const members: PoolSite[] = [];
  for (const name of names) members.push(await start(name, ...args));
  await labelPool(cp, pool, ...names);
  await untilPoolSettles(cp, names, undefined, 180_000);
  for (const { hub } of members) await until(async () => (await hub.status()).pool.members === 3, "all to join");
  return members;
}

/** The first site's client takes the Lease. In each round it renews, and the others read. */
async function elect([leader, ...standbys]: Site[], name: string, source: string): Promise<() => Promise<void>> {
  const path = leasePath("default", name);
  const send = async ({ hub }: Site, method: string, to: string, body?: object) => {
    const answer = await hub.request(method, to, { headers, body });
    if (answer.status >= 300 || answer.headers["x-edgehub-source"] !== source)
      throw new Error(
        `${method} ${to} got ${answer.status} from ${answer.headers["x-edgehub-source"]}: ${answer.text}`,
      );
    return answer.json;
  };
  const spec = () => ({
    holderIdentity: leader.nodeName,
    leaseDurationSeconds: ELECTION.leaseSeconds,
    renewTime: new Date().toISOString().replace("Z", "000Z"),
  });
  for (const { hub } of [leader, ...standbys]) await untilOutcome(hub.withHeaders(headers), path, `404 ${source}`);
  let held = await send(leader, "POST", leasePath("default"), lease(name, spec()));
  return async () => {
    held = await send(leader, "PUT", path, { ...held, spec: spec() });
    for (const standby of standbys) await send(standby, "GET", path);
  };
}

const etcdPid = ({ kubelet }: PoolSite): number | undefined => kubelet.programs[0]?.pid;
const countersOf = (site: PoolSite): number[] => [
  site.link.bytes,
  writtenBytes(site.hub.pid),
  etcdPid(site) ? writtenBytes(etcdPid(site)) : 0,
];

try {
  const named = "--site-leases=default/at-site";
  const [idle, inCloud, single] = [
    await start("idle"),
    await start("in-cloud"),
    await start("single", named, "--single-node-site"),
  ];
  const [quiet, busy] = [await formPool("quiet"), await formPool("busy", named)];
  const elections = await Promise.all([
    elect([inCloud], "in-cloud", "cloud"),
    elect([single], "at-site", "site"),
    elect(busy, "at-site", "site"),
  ]);
  const runRounds = async (goOn: () => boolean) => {
    while (goOn()) await Promise.all([sleep(ELECTION.retryMs), ...elections.map((round) => round())]);
  };
  const warmAt = performance.now() + 5 * ELECTION.retryMs;
  await runRounds(() => performance.now() < warmAt);

  const rows: [string, PoolSite][] = [
    ["A hub alone, idle", idle],
    ["A hub alone, holding a Lease in the cloud", inCloud],
    ["A single-node site, holding a site Lease", single],
    ["A voter of an idle pool", quiet[0]],
    ["A voter holding a site Lease", busy[0]],
    ["A voter with a standby", busy[1]],
  ];
  const [before, startedAt] = [rows.map(([, site]) => countersOf(site)), performance.now()];
  await runRounds(() => performance.now() < startedAt + seconds * 1000);
  const days = (performance.now() - startedAt) / 1000 / DAY_SECONDS;
  printMachine();
  printTable(
    `MB a day, from ${seconds} s`,
    ["Node", "Link", "The hub's disk writes", "etcd's disk writes"],
    rows.map(([name, site], row) => [
      name,
      ...countersOf(site).map((bytes, column) => figure((bytes - before[row][column]) / days / 1e6)),
    ]),
  );

  elections.splice(0, 2);
  let isChurning = true;
  const hubs = [idle, ...busy].map(({ hub }) => hub);
  const churning = Promise.all([...quiet, inCloud, single].map((site) => site.stop()))
    .then(() => createServices(cp, SERVICES))
    .then(() => churn(cp, hubs, SERVICES, CHANGES));
  await Promise.all([runRounds(() => isChurning), churning.finally(() => (isChurning = false))]);
  const [alone, ...members] = hubs.map(({ pid }) => residentMb(pid));
  const roles = await Promise.all(busy.map(async ({ hub }) => (await hub.status()).pool.role));
  printTable(
    `Resident MB after ${CHANGES} changes among ${SERVICES} Services, with the site Lease in use`,
    ["Node", "Hub", "More than alone", "etcd"],
    [
      ["A hub alone", figure(alone), "", ""],
      ...busy.map((site, at) => [
        roles[at],
        figure(members[at]),
        figure(members[at] - alone),
        figure(residentMb(etcdPid(site))),
      ]),
    ],
  );
  console.log(`\nTarget, at most ${TARGET_MB} MB more: ${verdict(Math.max(...members) - alone <= TARGET_MB)}`);
} finally {
  await Promise.all([controller.kill(), ...sites.map((site) => site.stop())]);
  await cp.stop();
}
