import { startPool } from "../../test/coordinator/pool.js";
import { heartbeatOf, relayFlags } from "../../test/coordinator/relay-support.js";
import { type Collector, startCollector } from "../../test/fleet/collector.js";
import { leaseOf, podsOf } from "../../test/hub/kubelet-requests.js";
import { type ControlPlane, endpointSlice, pod, type Site, startLink, until } from "../../test/lab/index.js";
import { claim, say, step } from "./narration.js";

const SLICES = "/apis/discovery.k8s.io/v1/endpointslices";

const tillAt = (address: string) => endpointSlice("till", "till", [{ addresses: [address] }]);

async function showRoles(sites: Site[]): Promise<void> {
  for (const { nodeName, hub } of sites) {
    const status = hub.running ? await hub.status() : undefined;
    say(`${nodeName.padEnd(9)}${status ? `${status.pool.role.padEnd(10)}${status.cloud.state}` : "dead"}`);
  }
}

/** Each hub reaches the collector through a separate link, which fails together with its link to the API server. */
async function startReportingPool(cp: ControlPlane, collector: Collector) {
  const pool = await startPool(cp, { name: "shop-7", size: 0, args: () => relayFlags(cp) });
  const add = async () => {
    const uplink = await startLink(collector.grpcPort);
    const { link } = await pool.add({ args: [`--collector-addr=127.0.0.1:${uplink.port}`] });
    for (const fault of ["cut", "blackHole", "restore"] as const) {
      const own = link[fault].bind(link);
      link[fault] = async () => void (await Promise.all([own(), uplink[fault]()]));
    }
  };
  await add();
  await pool.leader();
  await Promise.all([add(), add()]);
  await pool.leader();
  return pool;
}

/** Three hubs of one site lose their leader, and then one of them its link. */
export async function showPool(cp: ControlPlane) {
  const collector = await startCollector(cp.ca);
  say(`The collector's page is at ${collector.url}/`);

  step("Start a pool: one etcd and three hubs, each with a link of its own");
  await cp.admin.applyFile(new URL("../../deploy/hub-rbac.yaml", import.meta.url));
  await cp.admin.create(tillAt("10.244.1.5"));
  const pool = await startReportingPool(cp, collector);
  await showRoles(pool.sites);

  step("Watch the EndpointSlices on both followers");
  const first = await pool.leader();
  const survivors = pool.sites.filter((site) => site !== first);
  const watches = await Promise.all(survivors.map(({ hub }) => hub.watch(`${SLICES}?resourceVersion=0`)));
  for (const { hub } of survivors) {
    await until(async () => Object.values((await hub.status()).pool.views).includes("pool"), "the pool to be filled");
  }
  say(`They read from the pool's etcd. Only ${first.nodeName} watches the cloud.`);
  const moveTill = async (address: string) => {
    await cp.admin.apply(tillAt(address));
    for (const watch of watches) await watch.waitFor(({ object }) => object.endpoints?.[0].addresses[0] === address);
    claim(
      watches.every(({ ended }) => !ended),
      `The till moves to ${address} in the cloud, and both watches, still open, see it.`,
    );
  };
  await moveTill("10.244.1.6");

  step(`Kill the leader, ${first.nodeName}, with SIGKILL`);
  const killedAt = performance.now();
  await first.hub.kill();
  const leader = await pool.leader(survivors);
  say(`${leader.nodeName} leads after ${((performance.now() - killedAt) / 1000).toFixed(1)} s.`);
  await moveTill("10.244.1.7");

  const [site] = survivors.filter((each) => each !== leader);
  step(`Cut the link of the follower, ${site.nodeName}`);
  await site.link.cut();
  await site.hub.waitForLink("relayed");
  await showRoles(pool.sites);
  await moveTill("10.244.1.8");
  const lease = { apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: { name: site.nodeName }, spec: {} };
  await site.hub.request("POST", leaseOf("").slice(0, -1), { body: lease });
  claim(
    (await heartbeatOf(cp, site.nodeName)).delegated,
    `Its heartbeat reaches the cloud through ${leader.nodeName}, marked as delegated.`,
  );
  await cp.admin.create(pod("till", { nodeName: site.nodeName }));
  const { json } = await site.hub.request("GET", podsOf(site.nodeName));
  claim(json.items?.length === 1, "It learns of a new pod in the same way.");
  for (const watch of watches) watch.close();

  step("See it all from the cloud: edgehub fleet nodes");
  await collector.untilNode(first.nodeName, ({ state }) => state === "unknown");
  await collector.untilNode(site.nodeName, ({ state, pods }) => state === "relayed" && pods.length === 1);
  for (const line of (await collector.fleet("nodes")).stdout.trimEnd().split("\n")) say(line);
  say(`The same, live, for as long as the demo runs: ${collector.url}/`);
  return { site, stop: async () => void (await Promise.all([pool.stop(), collector.daemon.kill()])) };
}
