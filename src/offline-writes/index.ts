/** Answers offline the writes that kubelet and node plugins need, and delivers them later from one journal. */
import { defineFeature } from "../proxy/index.js";

export const offlineWrites = defineFeature({
  create: async (hub) => (await import("./feature.js")).create(hub),
});

/** Works out the object that a write asks for, as the API server does. */
export const loadPatches = (): Promise<Patches> => import("./local/patches.js");
export type Patches = typeof import("./local/patches.js");
export { isObject, refuse, strategicMerge } from "./local/strategic-merge.js";
export type { NodeEvents, PostedEvent } from "./node-events.js";
