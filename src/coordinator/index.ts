/** The pool: a site's hubs elect a leader, share views through etcd, and reach the cloud through each other. */

import { Emitter } from "../base/index.js";
import { defineFeature } from "../proxy/index.js";
import type { PoolApi } from "./contract.js";
import { CurrentPool } from "./current-pool.js";
import type { Prepared } from "./feature.js";
import { checkPoolSettings, poolFlags } from "./flags.js";
import { poolFromFlags } from "./own-etcd.js";

export const coordinator = defineFeature<typeof poolFlags, PoolApi, Partial<Prepared>>({
  flags: poolFlags,
  checkSettings: checkPoolSettings,
  prepare: async (base) => (base.settings["enable-coordinator"] ? (await import("./feature.js")).prepare(base) : {}),
  // The middleware also runs outside a pool, because a Lease may still have the annotation from an earlier run.
  async create(hub, { create }) {
    const { markRelayedLease } = await import("./relay/lease-mark.js");
    const [feature, pool] = [await create?.(hub), new CurrentPool()];
    if (feature?.api) pool.attach(feature.api);
    const api: PoolApi = {
      site: { isKnown: true, pool: poolFromFlags(hub.settings), changed: new Emitter(), beforeAcknowledging() {} },
      pool,
      records: (topic) => pool.records(topic),
      routeToCollector: () => pool.joined?.routeToCollector(),
      relayedPeers: () => pool.joined?.relayedPeers() ?? [],
      shareCollector: (dial) => feature?.api?.shareCollector(dial),
    };
    return { ...feature, api, middleware: [markRelayedLease(hub)] };
  },
});

export type EtcdHelpers = typeof import("./etcd/client.js") & typeof import("./etcd/keys.js");

/** Loads the etcd client's functions and classes, which a hub in no pool does without. */
export async function loadEtcdHelpers(): Promise<EtcdHelpers> {
  return { ...(await import("./etcd/client.js")), ...(await import("./etcd/keys.js")) };
}

export type { DialCollector, Pool, PoolApi, Records } from "./contract.js";
export type * from "./etcd/client.js";
export { poolFlags } from "./flags.js";
export type { Site, SitePool } from "./site.js";
