/** Judges whether the node would survive an offline reboot, and fetches what that lacks. */
import { defineFeature } from "../proxy/feature.js";

export const autonomy = defineFeature({
  create: async (hub) => (await import("./feature.js")).create(hub),
});
