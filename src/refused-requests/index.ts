/** Records the requests that the hub refused in the current and the last outage. */
import { defineFeature } from "../proxy/index.js";

export const refusedRequests = defineFeature({
  create: async (hub) => (await import("./feature.js")).create(hub),
});

export type { RefusedRequests } from "./record.js";
