/** Answers the few writes that kubelet needs while the cloud cannot be reached. */
import { defineFeature } from "../proxy/index.js";

export const offlineWrites = defineFeature({
  create: async (hub) => (await import("./feature.js")).create(hub),
});
