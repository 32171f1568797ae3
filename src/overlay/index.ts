/** Puts pods' new addresses and readiness into endpoints while the cloud is away. */
import { defineFeature } from "../proxy/index.js";
import { overlayFlags } from "./flags.js";

export const overlay = defineFeature({
  flags: overlayFlags,
  create: async (hub) => (await import("./feature.js")).create(hub),
});
