/** The pool: a site's hubs elect a leader, share views through etcd, and reach the cloud through each other. */

import { defineFeature } from "../proxy/index.js";
import type { PoolApi } from "./contract.js";
import { checkPoolSettings, poolFlags } from "./flags.js";
import type { Layers } from "./layers.js";

export const coordinator = defineFeature<typeof poolFlags, PoolApi, Layers>({
  flags: poolFlags,
  checkSettings: checkPoolSettings,
  prepare: async () => new (await import("./layers.js")).Layers(),
  create: async (hub, layers) => (await import("./standby.js")).create(hub, layers),
});

export type EtcdHelpers = typeof import("./etcd/client.js") & typeof import("./etcd/keys.js");

/** Loads the etcd client's functions and classes, which a hub in no pool does without. */
export async function loadEtcdHelpers(): Promise<EtcdHelpers> {
  return { ...(await import("./etcd/client.js")), ...(await import("./etcd/keys.js")) };
}

export type { DialCollector, Pool, PoolApi, Records, Redundancy, Voter } from "./contract.js";
export type * from "./etcd/client.js";
export { poolFlags } from "./flags.js";
export type { Site, SitePool } from "./site.js";
