import { expect, test } from "vitest";
import { relayFlags } from "../coordinator/relay-support.js";
import { poolForTest } from "../coordinator/support.js";
import { useCloud } from "../hub/setup.js";
import { FAULTS, SLOW_FAULTS } from "./faults.js";
import { poolFaults } from "./pool-faults.js";
import { expectPromisesKept, long, ROUND_LIMIT_MS } from "./settings.js";

const cloud = useCloud();

test(
  "F22: in a pool that loses its leader, its etcd and its links, informers keep the same promises",
  async () => {
    const { cp } = cloud;
    // Only the first hub relays, so that a cut leaves a node relayed under one leader and offline under another.
    const flags = [await relayFlags(cp)];
    const pool = await poolForTest(cp, { args: () => flags.pop() ?? [] });
    for (const { nodeName } of pool.sites) await cloud.allowAll(`system:node:${nodeName}`);
    const faults = { ...(long && { ...FAULTS, ...SLOW_FAULTS }), ...poolFaults(pool) };
    await expectPromisesKept({ cp, sites: pool.sites, faults });
    const fromPool = pool.sites.map(({ hub }) => hub.metric("edgehub_requests_total", { source: "pool" }));
    expect(Math.max(...(await Promise.all(fromPool)))).toBeGreaterThan(0);
  },
  (long ? 80 : 8) * ROUND_LIMIT_MS,
);
