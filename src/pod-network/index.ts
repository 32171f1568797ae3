/** The TLS port for pods, and the interface at which they reach it. */
import { defineFeature } from "../proxy/index.js";
import { podNetworkFlags } from "./flags.js";

export const podNetwork = defineFeature({
  flags: podNetworkFlags,
  create: async (hub) => (await import("./feature.js")).create(hub),
});
