/** The node's side of the fleet. With neither of its flags, none of its code and none of gRPC's is loaded. */
import type { Autonomy } from "../autonomy/node/autonomy.js";
import { InputError } from "../base/errors.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { fleetFlags } from "./hub-flags.js";
import type { DialCollector, WiredRelay } from "./wire-relay.js";

export type FleetSettings = Settings<typeof coreFlags & typeof fleetFlags>;

/** Resolves to this hub's own way to its collector, which it shares with the peers that it relays. */
export async function wireFleet(
  hub: Hub,
  settings: FleetSettings,
  autonomy: Pick<Autonomy, "check">,
  relay: Pick<WiredRelay, "wayToCollector">,
): Promise<DialCollector | undefined> {
  if (settings["collector-ca-file"] && !settings["collector-addr"])
    throw new InputError("--collector-ca-file has no effect alone", "add --collector-addr, or leave it out");
  if (!settings["collector-addr"] && !settings["cri-endpoint"]) return undefined;
  return (await import("./wire-reporter.js")).wireReporter(hub, settings, autonomy, relay);
}
