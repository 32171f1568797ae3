/** Answers offline the writes that kubelet and node plugins need, and delivers them later from one journal. */
import { defineFeature } from "../proxy/index.js";

export const offlineWrites = defineFeature({
  create: async (hub) => (await import("./feature.js")).create(hub),
});
export { strategicMerge } from "./local/strategic-merge.js";
