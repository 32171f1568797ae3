/** Encrypts the cache on disk with the keys of `--cache-key-file`. */
import { defineFeature } from "../proxy/index.js";
import { encryptionFlags } from "./flags.js";

export const encryption = defineFeature({
  flags: encryptionFlags,
  prepare: async (base) => (await import("./feature.js")).prepare(base),
  create: async (hub, prepared) => (await import("./feature.js")).create(hub, prepared),
});

export { encryptionFlags } from "./flags.js";
