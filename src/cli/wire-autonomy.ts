import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";

export async function wireAutonomy(_hub: Hub, _settings: Settings<typeof coreFlags>): Promise<void> {}
