/** The part of the coordinator that every hub runs. It loads the rest once the flags, the disk or the Node name a pool. */
import { existsSync } from "node:fs";
import { Notifier } from "../base/index.js";
import { type Feature, type Hub, jsonReply, type Route } from "../proxy/index.js";
import type { PoolApi } from "./contract.js";
import { CurrentPool } from "./current-pool.js";
import { CurrentSite } from "./current-site.js";
import type { Running } from "./feature.js";
import { type poolFlags, poolFolderOf } from "./flags.js";
import type { Layers } from "./layers.js";
import { concernsPool, OwnNode } from "./managed/own-node.js";
import { markRelayedLease } from "./relay/lease-mark.js";

export async function create(hub: Hub<typeof poolFlags>, layers: Layers): Promise<Feature<PoolApi>> {
  const { settings } = hub;
  const [site, pool, node] = [new CurrentSite(), new CurrentPool(), new OwnNode(hub)];
  let running: Running | undefined;
  const hasFolder = existsSync(poolFolderOf(settings));
  let isManaged = false;
  const loadPool = async (): Promise<void> => {
    running ??= await (await import("./feature.js")).start(hub, site, pool, layers);
  };
  const review = async (): Promise<void> => {
    const seen = hasFolder ? undefined : await node.read();
    if (hasFolder || (seen && concernsPool(seen))) {
      await (await import("./managed/managed-pool.js")).start({ hub, site, node, loadPool });
      isManaged = true;
    } else if (seen && !site.isKnown) site.set(undefined);
  };
  const awaitAssignment = async (signal: AbortSignal): Promise<void> => {
    const notifier = new Notifier(node.changed);
    try {
      while (!isManaged && !signal.aborted) {
        await review();
        if (!isManaged) await notifier.next(signal);
      }
    } finally {
      notifier.close();
    }
  };

  if (settings["enable-coordinator"]) {
    site.set((await import("./own-etcd.js")).poolFromFlags(settings));
    await loadPool();
  } else if (settings["working-mode"] === "cloud") site.set(undefined);
  // The stored pool is known before any port opens. A fault here is met again by the task, which reports it.
  await review().catch(() => {});

  const inPool = (): Running | undefined => site.pool && running;
  const overview: Route = () =>
    site.pool && running ? jsonReply(running.overview()) : { status: 404, body: "this hub is in no pool\n" };
  return {
    // This also runs outside a pool, because a Lease may still have the annotation from an earlier run.
    middleware: [markRelayedLease(hub)],
    routes: { "GET /v1/pool": overview },
    status: {
      pool: () => inPool()?.status(),
      relay: () => inPool()?.relay.status(),
    },
    tasks: { "pool assignment": awaitAssignment },
    api: {
      site,
      pool,
      records: (topic) => pool.records(topic),
      redundancy: () => inPool()?.redundancy(),
      routeToCollector: () => running?.relay.routeToCollector(),
      relayedPeers: () => running?.relay.relayedPeers() ?? [],
      shareCollector(dial) {
        pool.dialCollector = dial;
      },
    },
  };
}
