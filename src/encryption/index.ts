/** Encrypts the cache on disk with the keys of `--cache-key-file`. */
import { defineFeature } from "../proxy/feature.js";
import { encryptionFlags } from "./flags.js";

export const encryption = defineFeature({
  flags: encryptionFlags,
  prepare: async (base) => (await import("./feature.js")).prepare(base),
  create: async (hub, prepared) => (await import("./feature.js")).create(hub, prepared),
});
