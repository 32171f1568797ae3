/** Keeps the Leases that the operator names at the site, so that leader election works without the cloud. */
import { defineFeature } from "../proxy/index.js";
import { checkLeaseSettings, siteLeaseFlags } from "./flags.js";

export const siteLeases = defineFeature({
  flags: siteLeaseFlags,
  checkSettings: checkLeaseSettings,
  create: async (hub) => (hub.settings["working-mode"] === "edge" ? (await import("./feature.js")).create(hub) : {}),
});
