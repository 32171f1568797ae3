import { PURGE_PATH, purgeRoute } from "../cli/cache/purge-route.js";
import { trafficOf } from "../cli/status/traffic.js";
import type { Feature, Hub } from "../proxy/feature.js";
import { jsonReply } from "../proxy/management.js";
export function create({ metrics, storage, log }: Hub): Feature {
  return {
    routes: {
      "GET /v1/traffic": async () => jsonReply(await trafficOf(metrics.registry)),
      [`POST ${PURGE_PATH}`]: purgeRoute(storage, log),
    },
  };
}
