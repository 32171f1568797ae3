import type { CloudSource } from "../cache/cloud-source.js";
import type { Source } from "../cache/source.js";
import type { Cloud } from "../cloud/contract.js";
import type { Pool } from "../coordinator/contract.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { Runtime } from "./runtime.js";
import type { wireIdentity } from "./wire-identity.js";

export const poolFlags = {};

export interface WiredPool {
  pool: Pool;
  /** Puts the pool before the cloud as the source of pool-scoped views. */
  wrapSource(cloud: CloudSource): Source;
  /** Once the rest of the hub exists. */
  join(hub: Hub, identity: ReturnType<typeof wireIdentity>, relayAddress: string): void;
}

/** Nothing outside a pool. `ownLink` is never relayed: only a hub with a link of its own may lead. */
export async function wirePool(
  _runtime: Runtime,
  _settings: Settings<typeof coreFlags & typeof poolFlags>,
  _ownLink: Cloud,
): Promise<WiredPool | undefined> {
  return undefined;
}
