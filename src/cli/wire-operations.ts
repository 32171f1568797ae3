/** The hub's side of `edgehub status` and `edgehub cache`. */
import { jsonReply } from "../proxy/management.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import { trafficOf } from "./status/traffic.js";

export async function wireOperations(hub: Hub, _settings: Settings<typeof coreFlags>): Promise<void> {
  hub.routes.set("GET /v1/traffic", async () => jsonReply(await trafficOf(hub.metrics.registry)));
}
