/** The hub's side of `edgehub drill`, which rehearses an outage while the node stays alive in the cloud. */
import { autonomyFlags } from "../autonomy/index.js";
import { defineFeature } from "../proxy/index.js";

export const drill = defineFeature({
  flags: autonomyFlags,
  create: async (hub) => (await import("./feature.js")).create(hub),
});

export {
  DRILL_ANNOTATION,
  DRILL_PATH,
  DRILL_SECONDS,
  DRILL_TAINT,
  type DrillReport,
  type DrillRequest,
  type DrillSummary,
} from "./contract.js";
