/** Adapts what kubelet, kube-proxy and others read to the edge. */
import { defineFeature } from "../proxy/feature.js";
import { filterFlags } from "./flags.js";

export const filters = defineFeature({
  flags: filterFlags,
  create: async (hub) => (await import("./feature.js")).create(hub),
});
