/** The hub's side of `edgehub status`, `edgehub support-bundle` and `edgehub cache purge`. */
import { defineFeature } from "../proxy/index.js";

export const operations = defineFeature({
  create: async (hub) => (await import("./feature.js")).create(hub),
});

export { folderIdOf, PURGE_PATH, type PurgeRequest } from "./purge-route.js";
export { refusal, rootRoute } from "./root-route.js";
export type { Traffic } from "./traffic.js";
