import type { CloudClient } from "../cloud/cloud.js";
import type { Pool } from "../coordinator/contract.js";
import type { Metrics } from "../proxy/metrics.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { Runtime } from "./runtime.js";
import type { PodPort } from "./wire-certificates.js";
import type { Access } from "./wire-cloud.js";

export const relayFlags = {};

export interface WiredRelay {
  /** The node's own link, or the way through the leader while that is down. */
  cloud: Hub["cloud"];
  /** Once the rest of the hub exists. Resolves to the address that peers should use; empty if there is none. */
  join(hub: Hub, podPort: PodPort): Promise<string>;
}

export async function wireRelay(
  { ownLink }: { runtime: Runtime; metrics: Metrics; access: Access; ownLink: CloudClient; pool: Pool | undefined },
  _settings: Settings<typeof coreFlags & typeof relayFlags>,
): Promise<WiredRelay> {
  return { cloud: ownLink, join: async () => "" };
}
