/** Answers the API server's health paths in an outage, for clients that would otherwise give up on the hub. */
import { defineFeature } from "../proxy/index.js";
import { healthPathFlags } from "./flags.js";

export const healthPaths = defineFeature({
  flags: healthPathFlags,
  create: async (hub) =>
    hub.settings["offline-health-clients"].length > 0 ? (await import("./feature.js")).create(hub) : {},
});
