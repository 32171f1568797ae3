/** The pool: a site's hubs elect a leader, share views through etcd, and reach the cloud through each other. */

import { defineFeature } from "../proxy/index.js";
import type { PoolApi, Prepared } from "./feature.js";
import { checkPoolSettings, poolFlags } from "./flags.js";

export const coordinator = defineFeature<typeof poolFlags, PoolApi | undefined, Partial<Prepared>>({
  flags: poolFlags,
  checkSettings: checkPoolSettings,
  prepare: async (base) => (base.settings["enable-coordinator"] ? (await import("./feature.js")).prepare(base) : {}),
  // The middleware also runs outside a pool, because a Lease may still have the annotation from an earlier run.
  async create(hub, { create }) {
    const { markRelayedLease } = await import("./relay/lease-mark.js");
    return { ...(await create?.(hub)), middleware: [markRelayedLease(hub)] };
  },
});

export type { PoolApi } from "./feature.js";
export type { DialCollector } from "./relay/create-relay.js";
