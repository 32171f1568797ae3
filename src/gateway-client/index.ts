/** Reaches the API server through `edgehub gateway`, and directly while that fails. */
import { InputError } from "../base/index.js";
import { defineFeature } from "../proxy/index.js";
import type { GatewayApi, Prepared } from "./feature.js";
import { gatewayClientFlags } from "./flags.js";

/** Its `api` is undefined on a hub without `--gateway-addr`. */
export const gatewayClient = defineFeature<typeof gatewayClientFlags, GatewayApi | undefined, Partial<Prepared>>({
  flags: gatewayClientFlags,
  checkSettings(settings) {
    if (settings["gateway-ca-file"] && !settings["gateway-addr"])
      throw new InputError("--gateway-ca-file has no effect alone", "add --gateway-addr, or leave it out");
  },
  prepare: async (base) => (base.settings["gateway-addr"] ? (await import("./feature.js")).prepare(base) : {}),
  create: (hub, prepared) => prepared.create?.(hub) ?? {},
});

export type { GatewayApi } from "./feature.js";
export { gatewayClientFlags } from "./flags.js";
