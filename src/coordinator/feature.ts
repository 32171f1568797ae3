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
 *
 * This file joins them. It is loaded only with `--enable-coordinator`.
 */
import { auth } from "../auth/index.js";
import type { CloudSource, ClusterGuard } from "../cache/index.js";
import { isDrill } from "../cloud/index.js";
import { type CoreLayers, type Feature, type Hub, type HubBase, jsonReply } from "../proxy/index.js";
import type { PoolApi } from "./contract.js";
import type { poolFlags } from "./flags.js";
import { Follower } from "./follower/follower.js";
import { PoolSource } from "./follower/pool-source.js";
import { lead } from "./leader/leader.js";
import { type Inventory, overviewOf, publishInventory } from "./membership/inventory.js";
import { Membership, recordsOf } from "./membership/membership.js";
import { createRelay, relayedLink } from "./relay/create-relay.js";
import { ClusterNames } from "./replica/cluster-names.js";
import { PooledViews } from "./replica/pooled-views.js";
import { ReplicaReader } from "./replica/replica-reader.js";
import { Uploads } from "./replica/replica-writer.js";
import { RestoreEpoch } from "./replica/restore-epoch.js";

/** Each table holds one record, of a few hundred bytes for each pool-scoped view. */
const TABLE_BOUNDS = { entries: 1, bytes: 1024 * 1024 };

export interface Prepared extends CoreLayers {
  create(hub: Hub<typeof poolFlags>): Promise<Feature<Omit<PoolApi, "site">>>;
}

/** The pool's source of views, and the cloud source and cluster guard that it wraps. */
interface Sources {
  source: PoolSource;
  cloud: CloudSource;
  guard: ClusterGuard;
}

export function prepare(base: HubBase<typeof poolFlags>): Prepared {
  // The membership gets the hub's own link, because a relayed hub must not lead.
  const { settings, ownLink, problems, log } = base;
  const pool = new Membership({
    pool: settings["nodepool-name"],
    node: settings["node-name"],
    addresses: settings["coordinator-storage-addr"],
    prefix: settings["coordinator-storage-prefix"],
    tls: {
      ca: settings["coordinator-storage-ca-file"],
      cert: settings["coordinator-storage-cert-file"],
      key: settings["coordinator-storage-key-file"],
    },
    ownLink,
    problems,
    log,
  });
  const relayed = relayedLink(base, pool);
  let sources: Sources | undefined;
  return {
    wrapCloud: () => relayed,
    wrapSource(cloud, guard) {
      sources = { source: new PoolSource(pool, cloud, guard), cloud, guard };
      return sources.source;
    },
    async create(hub) {
      if (!sources) throw new Error("the pool was joined before the cache was built");
      const [views, members, relay] = [
        shareViews(hub, pool, sources),
        showMembers(hub, pool),
        await createRelay(hub, pool, relayed),
      ];
      return {
        routes: members.routes,
        status: { ...views.status, ...relay.status },
        tasks: { ...views.tasks, ...members.tasks, ...relay.tasks },
        api: { ...relay.api, pool, records: (topic) => recordsOf(pool, hub.nodeName, topic) },
      };
    },
  };
}

/** Reads the pool-scoped views from etcd, and writes them there while this hub leads. */
function shareViews(hub: Hub<typeof poolFlags>, pool: Membership, { source, cloud, guard }: Sources): Feature {
  const { settings, cache, storage, problems, log, metrics } = hub;
  const pooled = new PooledViews(hub.use(auth).sharedTypes);
  const names = new ClusterNames(guard, cache.catalog, storage.table("pool-names", "essential", TABLE_BOUNDS, false));
  const epoch = new RestoreEpoch(guard, names, storage.table("pool", "essential", TABLE_BOUNDS, false));
  const options = { pool, pooled, cache, cloud, guard, names, epoch, problems, log };
  const leaderOptions = { ...options, reader: new ReplicaReader(), uploads: new Uploads() };
  const follower = new Follower({ ...options, isInDrill: () => isDrill(hub.ownLink.link) });
  source.attach({ pooled, follower, cache });
  const members = (): number => (pool.session ? pool.roster.members.length : 0);
  metrics.gauge("edgehub_pool_role", "This hub's role in its pool.", () => [[{ role: pool.role }, 1]], ["role"]);
  metrics.gauge("edgehub_pool_members", "Hubs that are in the pool now.", members);
  return {
    status: {
      pool: () => ({
        name: pool.name,
        role: pool.role,
        leader: pool.leader?.node,
        members: members(),
        views: follower.sources(),
      }),
    },
    tasks: {
      async pool(signal) {
        await epoch.load();
        await pool.run(settings["relay-address"], (term, inner) => lead(term, pooled, leaderOptions, inner), signal);
      },
      "pool views": (signal) => follower.run(signal),
    },
  };
}

/** Publishes this node's link state and pods, and serves those of all members at `/v1/pool`. */
function showMembers({ nodeName, cloud, cache }: Hub, pool: Membership): Feature {
  const ownLink = (): { link: string; since: string } => {
    const { state, since } = cloud.link;
    return { link: state === "connecting" ? "offline" : state, since: since.toISOString() };
  };
  pool.own.updateMember(ownLink());
  cloud.linkChanged.add(() => pool.own.updateMember(ownLink()));

  const inventories = recordsOf<Inventory>(pool, nodeName, "inventory");
  let own: Inventory = { node: null, pods: null };
  const publish = (inventory: Inventory): void => {
    own = inventory;
    if (!inventories.publish(own)) inventories.publish({ ...own, pods: null });
  };
  const overview = (): object =>
    overviewOf(pool, { name: nodeName, ...ownLink() }, inventories.others().set(nodeName, own));
  return {
    routes: { "GET /v1/pool": () => jsonReply(overview()) },
    tasks: { "pool inventory": (signal) => publishInventory(cache.catalog, nodeName, publish, signal) },
  };
}
