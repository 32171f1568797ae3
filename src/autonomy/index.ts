/** Checks whether the node would survive a reboot without the cloud, and fetches what is missing for that. */
import { defineFeature } from "../proxy/index.js";

export const autonomy = defineFeature({
  create: async (hub) => (await import("./feature.js")).create(hub),
});

export type { AutonomyApi } from "./feature.js";
export { AUTONOMY, CONDITION_TYPE, STATUS_LABEL } from "./names.js";
export { autonomySpecOf } from "./spec.js";
