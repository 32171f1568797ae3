/** A small Kubernetes API for the people at a site, so that kubectl works with no cloud. */
import { defineFeature } from "../proxy/index.js";
import { siteApiFlags } from "./flags.js";

export const siteApi = defineFeature({
  flags: siteApiFlags,
  create: async (hub) => (await import("./feature.js")).create(hub),
});

export * from "./contract.js";
export { siteApiFlags } from "./flags.js";
