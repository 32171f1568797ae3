/** The hub's side of `edgehub status` and `edgehub cache purge`. */
import { defineFeature } from "../proxy/feature.js";

export const operations = defineFeature({
  create: async (hub) => (await import("./feature.js")).create(hub),
});
