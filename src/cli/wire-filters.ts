import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { PodPort } from "./wire-certificates.js";

export const filterFlags = {};

export async function wireFilters(
  _hub: Hub,
  _settings: Settings<typeof coreFlags & typeof filterFlags>,
  _podPort: PodPort,
): Promise<void> {}
