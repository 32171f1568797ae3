/** Adapts what kubelet, kube-proxy and others read to the edge. */
import { defineFeature } from "../proxy/index.js";
import { filterFlags } from "./flags.js";

export const filters = defineFeature({
  flags: filterFlags,
  create: async (hub) => (await import("./feature.js")).create(hub),
});

export { filterFlags } from "./flags.js";
export { SETTINGS_NAME, SITE_LEASES_KEY } from "./names.js";
export { SERVICE_LABEL, scopeOf } from "./rules/service-topology.js";
export type { SettingsConfigMap } from "./settings-config-map.js";
