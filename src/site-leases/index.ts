/** Keeps the Leases that the operator names at the site, so that leader election works without the cloud. */
import { defineFeature } from "../proxy/index.js";
import type { SiteLeasesApi } from "./feature.js";
import { checkLeaseSettings, siteLeaseFlags } from "./flags.js";

export const siteLeases = defineFeature<typeof siteLeaseFlags, SiteLeasesApi>({
  flags: siteLeaseFlags,
  checkSettings: checkLeaseSettings,
  create: async (hub) => (hub.settings["working-mode"] === "edge" ? (await import("./feature.js")).create(hub) : {}),
});
