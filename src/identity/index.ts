/** Says who each request is from, and lets callers share the node's views where they have the right. */
import { defineFeature } from "../proxy/feature.js";
import { authFlags } from "./flags.js";

export const auth = defineFeature({
  flags: authFlags,
  prepare: async (base) => (await import("./feature.js")).prepare(base),
  create: async (hub, prepared) => (await import("./feature.js")).create(hub, prepared),
});
