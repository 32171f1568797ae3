import type { CloudSource } from "../cache/cloud-source.js";
import type { ClusterGuard } from "../cache/cluster-guard.js";
import type { Source } from "../cache/source.js";
import type { Cloud } from "../cloud/contract.js";
import { ClusterNames } from "../coordinator/cluster-names.js";
import type { Pool, Records } from "../coordinator/contract.js";
import { CopyReader } from "../coordinator/copy-reader.js";
import { Uploads } from "../coordinator/copy-writer.js";
import { Follower } from "../coordinator/follower.js";
import { type Inventory, keepInventory } from "../coordinator/inventory.js";
import { lead } from "../coordinator/leader.js";
import { Lineage } from "../coordinator/lineage.js";
import { Membership } from "../coordinator/membership.js";
import { overviewOf } from "../coordinator/overview.js";
import { PoolSource } from "../coordinator/pool-source.js";
import { Pooled } from "../coordinator/pooled.js";
import { recordsOf } from "../coordinator/records.js";
import { jsonReply } from "../proxy/management.js";
import type { Hub } from "./hub.js";
import type { PoolSettings } from "./pool-flags.js";
import type { Runtime } from "./runtime.js";
import type { WiredIdentity } from "./wire-identity.js";

export interface WiredPool {
  pool: Pool;
  /** For a feature whose hubs have something to tell each other. Call it once for each topic. */
  records<Value>(topic: string): Records<Value>;
  /** Puts the pool before the cloud as the source of pool-scoped views. */
  wrapSource(cloud: CloudSource, guard: ClusterGuard): Source;
  /** Once the rest of the hub exists. */
  join(hub: Hub, identity: Pick<WiredIdentity, "sharedTypes">, relayAddress: string): void;
}

/** One record, of some hundred bytes for each pool-scoped view. */
const SHELF_BOUNDS = { entries: 1, bytes: 1024 * 1024 };

/** Loaded only in a pool. `ownLink` is never relayed: only a hub with a link of its own may lead. */
export async function wirePool(runtime: Runtime, settings: PoolSettings, ownLink: Cloud): Promise<WiredPool> {
  const { problems, log } = runtime;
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
  let wrapped: { source: PoolSource; cloud: CloudSource; guard: ClusterGuard } | undefined;
  return {
    pool,
    records: (topic) => recordsOf(pool, settings["node-name"], topic),
    wrapSource(cloud, guard) {
      wrapped = { source: new PoolSource(pool, cloud, guard), cloud, guard };
      return wrapped.source;
    },
    join(hub, { sharedTypes }, relayAddress) {
      if (!wrapped) throw new Error("the pool was joined before the cache was built");
      const { source, cloud, guard } = wrapped;
      const { cache, storage } = hub;
      const pooled = new Pooled(sharedTypes);
      const names = new ClusterNames(
        guard,
        cache.catalog,
        storage.shelf("pool-names", "essential", SHELF_BOUNDS, false),
      );
      const lineage = new Lineage(guard, names, storage.shelf("pool", "essential", SHELF_BOUNDS, false));
      const needs = { pool, pooled, cache, cloud, guard, names, lineage, problems, log };
      const leading = { ...needs, reader: new CopyReader(), uploads: new Uploads() };
      const follower = new Follower(needs);
      source.join({ pooled, follower, catalog: cache.catalog });
      runtime.start("pool", async (signal) => {
        await lineage.load();
        await pool.run(relayAddress, (term, life) => lead(term, pooled, leading, life), signal);
      });
      runtime.start("pool views", (signal) => follower.run(signal));
      describe(hub, pool, follower);
      showMembers(hub, pool);
    },
  };
}

function describe({ status, metrics }: Hub, pool: Membership, follower: Follower): void {
  const members = (): number => (pool.session ? pool.roster.members.length : 0);
  status.set("pool", () => ({
    name: pool.name,
    role: pool.role,
    leader: pool.leader?.node,
    members: members(),
    views: follower.sources(),
  }));
  metrics.gauge("edgehub_pool_role", "This hub's role in its pool.", () => [[{ role: pool.role }, 1]], ["role"]);
  metrics.gauge("edgehub_pool_members", "Hubs that are in the pool now.", members);
}

function showMembers({ nodeName, cloud, cache, routes, runtime }: Hub, pool: Membership): void {
  const ownLink = (): { link: string; since: string } => {
    const { state, since } = cloud.link;
    return { link: state === "connecting" ? "offline" : state, since: since.toISOString() };
  };
  pool.own.claim(ownLink());
  cloud.linkChanged.add(() => pool.own.claim(ownLink()));

  const inventories = recordsOf<Inventory>(pool, nodeName, "inventory");
  let own: Inventory = { node: null, pods: null };
  const publish = (inventory: Inventory): void => {
    own = inventory;
    if (!inventories.publish(own)) inventories.publish({ ...own, pods: null });
  };
  runtime.start("pool inventory", (signal) => keepInventory(cache.catalog, nodeName, publish, signal));
  routes.set("GET /v1/pool", () =>
    jsonReply(overviewOf(pool, { name: nodeName, ...ownLink() }, inventories.others().set(nodeName, own))),
  );
}
