import { type Feature, type Hub, jsonReply } from "../proxy/index.js";
import { PURGE_PATH, purgeRoute } from "./purge-route.js";
import { trafficOf } from "./traffic.js";
export function create({ metrics, storage, log }: Hub): Feature {
  return {
    routes: {
      "GET /v1/traffic": async () => jsonReply(await trafficOf(metrics.registry)),
      [`POST ${PURGE_PATH}`]: purgeRoute(storage, log),
    },
  };
}
