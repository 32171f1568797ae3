/** While the cloud is away, takes the endpoints of a pool's dead machines out of their Services. */
import { defineFeature } from "../proxy/index.js";
import { deadPeerFlags } from "./flags.js";

export const deadPeers = defineFeature({
  flags: deadPeerFlags,
  create: async (hub) => (await import("./feature.js")).create(hub),
});
