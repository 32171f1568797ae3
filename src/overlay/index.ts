/** Lays local state over the cloud's objects, such as pods' new addresses and readiness while the cloud is away. */
import { defineFeature } from "../proxy/index.js";
import { overlayFlags } from "./flags.js";

export type { CachedEndpoints } from "./endpoint-sources.js";
export type { Layout } from "./endpoints.js";
export type { OverlayApi } from "./feature.js";
export { overlayFlags } from "./flags.js";
export type { OverlaySource } from "./local-state.js";
export type { IndexedView } from "./service-index.js";

export const overlay = defineFeature({
  flags: overlayFlags,
  create: async (hub) => (await import("./feature.js")).create(hub),
});
