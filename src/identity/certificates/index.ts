/** Joins the cluster, and keeps the hub's client and serving certificates current. */
import { defineFeature } from "../../proxy/feature.js";
import { certificateFlags } from "./flags.js";

export const certificates = defineFeature({
  flags: certificateFlags,
  create: async (hub) => (await import("./feature.js")).create(hub),
});
