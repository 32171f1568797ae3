/** Reports the node's state to the collector, and compares the container runtime with the cache. */

import { InputError } from "../base/index.js";
import { defineFeature } from "../proxy/index.js";
import { comparesRuntime, fleetFlags } from "./flags.js";

export const fleetAgent = defineFeature({
  flags: fleetFlags,
  checkSettings(settings) {
    if (settings["collector-ca-file"] && !settings["collector-addr"])
      throw new InputError("--collector-ca-file has no effect alone", "add --collector-addr, or leave it out");
  },
  // With neither flag, none of its code and none of gRPC's is loaded.
  create: async (hub) =>
    hub.settings["collector-addr"] || comparesRuntime(hub.settings) ? (await import("./feature.js")).create(hub) : {},
});
