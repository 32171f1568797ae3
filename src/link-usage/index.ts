/** Counts the month's bytes on the link, across restarts. */
import { defineFeature } from "../proxy/index.js";

export const linkUsage = defineFeature({
  create: async (hub) => (await import("./feature.js")).create(hub),
});

export type { LinkUsage } from "./months.js";
