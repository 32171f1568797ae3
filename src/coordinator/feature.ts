/**
 * The pool: the hubs of one site share an etcd, and elect a leader in it. The leader watches the pool-scoped views
 * (Services, Endpoints, EndpointSlices) in the cloud, and writes a replica of each to etcd. Followers read those views
 * from the replicas, so the site's link carries each event once. Everything in etcd can be written again, and a hub
 * that cannot reach etcd works alone.
 *
 * - `etcd/`: the etcd client, and the layout of the pool's keys.
 * - `membership/`: the session with etcd, the election, and the roster of members.
 * - `replica/`: how a replica is stored, read and written, and whether it is from this hub's cluster.
 * - `leader/`: keeps the replicas current, and publishes the leader's status.
 * - `follower/`: chooses the pool or the cloud for each view, and is the cache's `Source`.
 * - `relay/`: tunnels the traffic of a follower whose link is down through the leader.
 * - `voters/`: which of etcd's voters serve, and whether the pool would survive the loss of one.
 * - `managed/`: follows the controller's assignment, and gets the certificates for it.
 *
 * This file joins them. `standby.ts` loads it when the hub first joins a pool. The same parts then serve each later
 * pool and generation, to which they react as to an etcd that was emptied.
 */
import { auth } from "../auth/index.js";
import { isDrill } from "../cloud/index.js";
import type { Hub } from "../proxy/index.js";
import type { Redundancy } from "./contract.js";
import type { CurrentPool } from "./current-pool.js";
import type { poolFlags } from "./flags.js";
import { Follower } from "./follower/follower.js";
import { PoolSource } from "./follower/pool-source.js";
import type { Layers, ReplaceableSource } from "./layers.js";
import { lead } from "./leader/leader.js";
import { type Inventory, overviewOf, publishInventory } from "./membership/inventory.js";
import { Membership } from "./membership/membership.js";
import { recordsOf } from "./membership/records.js";
import { relayAddressOf } from "./relay/address.js";
import { type Relay, startRelay } from "./relay/create-relay.js";
import { ClusterNames } from "./replica/cluster-names.js";
import { PooledViews } from "./replica/pooled-views.js";
import { ReplicaReader } from "./replica/replica-reader.js";
import { Uploads } from "./replica/replica-writer.js";
import { RestoreEpoch } from "./replica/restore-epoch.js";
import type { Site } from "./site.js";
import { Voters } from "./voters/voters.js";

/** Each table holds one record, of a few hundred bytes for each pool-scoped view. */
const TABLE_BOUNDS = { entries: 1, bytes: 1024 * 1024 };

type PoolHub = Hub<typeof poolFlags>;

export interface Running {
  relay: Relay;
  redundancy(): Redundancy;
  /** The section `pool` of the status. */
  status(): object;
  /** The answer to `GET /v1/pool`. */
  overview(): object;
}

export async function start(hub: PoolHub, site: Site, current: CurrentPool, layers: Layers): Promise<Running> {
  const { settings, nodeName, ownLink, problems, log } = hub;
  if (!layers.cloud || !layers.source) throw new Error("the pool was joined before the cache was built");
  // The membership gets the hub's own link, because a relayed hub must not lead.
  const pool = new Membership({
    site,
    node: nodeName,
    prefix: settings["coordinator-storage-prefix"],
    relayAddressIn: (joined) => relayAddressOf(settings, joined),
    ownLink,
    problems,
    log,
  });
  site.beforeAcknowledging(() => pool.drain());
  const relay = await startRelay(hub, site, pool, () => current.dialCollector, layers.cloud);
  current.attach({ pool, records: (topic) => recordsOf(pool, nodeName, topic) });
  const follower = shareViews(hub, pool, layers.source);
  const voters = new Voters(site, pool, nodeName, problems);
  hub.startTask("pool voters", (signal) => voters.run(signal));
  addMetrics(hub, site, pool, voters);
  return {
    relay,
    redundancy: () => voters.redundancy(),
    overview: showMembers(hub, pool, current),
    status: () => ({
      name: pool.name,
      role: pool.role,
      leader: pool.leader?.node,
      members: membersOf(pool),
      views: follower.sources(),
      managed: site.pool?.voters !== undefined,
      generation: site.pool?.voters && site.pool.generation,
      nodes: site.pool?.members?.map(({ node }) => node),
      endpoint: pool.session && pool.endpoint?.host,
      ...voters.redundancy(),
    }),
  };
}

function membersOf({ session, roster }: Membership): number {
  return session ? roster.members.length : 0;
}

type Samples = [labels: Record<string, string>, value: number][];

/** A hub that has left its pool keeps these metrics, with no labelled series. */
function addMetrics({ metrics }: PoolHub, site: Site, pool: Membership, voters: Voters): void {
  const inPool = (read: () => Samples) => (): Samples => (site.pool ? read() : []);
  const answering = (): Samples =>
    voters
      .redundancy()
      .voters.filter(({ state }) => state !== "unknown")
      .map(({ name, state }) => [{ voter: name }, Number(state === "up")]);
  metrics.gauge("edgehub_pool_members", "Hubs that are in the pool now.", () => membersOf(pool));
  metrics.gauge(
    "edgehub_pool_role",
    "This hub's role in its pool.",
    inPool(() => [[{ role: pool.role }, 1]]),
    ["role"],
  );
  metrics.gauge("edgehub_pool_voter_up", "Whether a voter of the pool's etcd serves this hub.", inPool(answering), [
    "voter",
  ]);
  metrics.gauge(
    "edgehub_pool_survives_one_loss",
    "Whether the pool would survive the loss of any one machine.",
    inPool(() => [[{ answer: voters.redundancy().survivesOneLoss }, 1]]),
    ["answer"],
  );
}

/** Reads the pool-scoped views from etcd, and writes them there while this hub leads. */
function shareViews(hub: PoolHub, pool: Membership, layer: ReplaceableSource): Follower {
  const { cache, storage, problems, log } = hub;
  const { cloud, guard } = layer;
  const pooled = new PooledViews(hub.use(auth).sharedTypes);
  const names = new ClusterNames(guard, cache.catalog, storage.table("pool-names", "essential", TABLE_BOUNDS, false));
  const epoch = new RestoreEpoch(guard, names, storage.table("pool", "essential", TABLE_BOUNDS, false));
  const options = { pool, pooled, cache, cloud, guard, names, epoch, problems, log };
  const leaderOptions = { ...options, reader: new ReplicaReader(), uploads: new Uploads() };
  const follower = new Follower({ ...options, isInDrill: () => isDrill(hub.ownLink.link) });
  const source = new PoolSource(pool, cloud, guard);
  source.attach({ pooled, follower, cache });
  hub.startTask("pool", async (signal) => {
    await epoch.load();
    await pool.run((term, inner) => lead(term, pooled, leaderOptions, inner), signal);
  });
  hub.startTask("pool views", (signal) => follower.run(signal));
  layer.replace(source);
  return follower;
}

/** Publishes this node's link state and pods, and returns the function that lists those of all members. */
function showMembers({ nodeName, cloud, cache, startTask }: Hub, pool: Membership, current: CurrentPool): () => object {
  const ownLink = (): { link: string; since: string } => {
    const { state, since } = cloud.link;
    return { link: state === "connecting" ? "offline" : state, since: since.toISOString() };
  };
  pool.own.updateMember(ownLink());
  cloud.linkChanged.add(() => pool.own.updateMember(ownLink()));

  const inventories = current.records<Inventory>("inventory");
  let own: Inventory = { node: null, pods: null };
  const publish = (inventory: Inventory): void => {
    own = inventory;
    if (!inventories.publish(own)) inventories.publish({ ...own, pods: null });
  };
  startTask("pool inventory", (signal) => publishInventory(cache.catalog, nodeName, publish, signal));
  return () => overviewOf(pool, { name: nodeName, ...ownLink() }, inventories.others().set(nodeName, own));
}
