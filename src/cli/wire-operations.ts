/** The hub's side of `edgehub status` and `edgehub cache`. */
import { jsonReply } from "../proxy/management.js";
import { PURGE_PATH, purgeRoute } from "./cache/purge-route.js";
import type { Hub } from "./hub.js";
import { trafficOf } from "./status/traffic.js";
import type { Encryption } from "./wire-encryption.js";

export function wireOperations({ routes, status, metrics, storage, runtime }: Hub, { key }: Encryption): void {
  status.set("encryption", () => ({ key }));
  routes.set("GET /v1/traffic", async () => jsonReply(await trafficOf(metrics.registry)));
  routes.set(`POST ${PURGE_PATH}`, purgeRoute(storage, runtime.log));
}
