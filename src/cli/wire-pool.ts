import type { CloudSource } from "../cache/cloud-source.js";
import type { Source } from "../cache/source.js";
import type { Cloud } from "../cloud/contract.js";
import type { Pool } from "../coordinator/contract.js";
import { Membership } from "../coordinator/membership.js";
import type { Hub } from "./hub.js";
import { checkPoolSettings, type PoolSettings } from "./pool-flags.js";
import type { Runtime } from "./runtime.js";
import type { wireIdentity } from "./wire-identity.js";

export { poolFlags } from "./pool-flags.js";

export interface WiredPool {
  pool: Pool;
  /** Puts the pool before the cloud as the source of pool-scoped views. */
  wrapSource(cloud: CloudSource): Source;
  /** Once the rest of the hub exists. */
  join(hub: Hub, identity: ReturnType<typeof wireIdentity>, relayAddress: string): void;
}

/** Nothing outside a pool. `ownLink` is never relayed: only a hub with a link of its own may lead. */
export async function wirePool(
  runtime: Runtime,
  settings: PoolSettings,
  ownLink: Cloud,
): Promise<WiredPool | undefined> {
  checkPoolSettings(settings);
  if (!settings["enable-coordinator"]) return undefined;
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
    problems: runtime.problems,
    log: runtime.log,
  });
  return {
    pool,
    wrapSource: (cloud) => cloud,
    join(hub, _identity, relayAddress) {
      hub.status.set("pool", () => ({ name: pool.name, role: pool.role, leader: pool.leader?.node }));
      const lead = (_term: unknown, signal: AbortSignal): Promise<void> =>
        new Promise((resolve) => signal.addEventListener("abort", () => resolve()));
      runtime.start("pool", (signal) => pool.run(relayAddress, lead, signal));
    },
  };
}
