/** The node's side of the fleet. With neither of its flags, none of its code and none of gRPC's is loaded. */
import type { Autonomy } from "../autonomy/node/autonomy.js";
import { InputError } from "../base/errors.js";
import { parseRelayAddress } from "../coordinator/relay/address.js";
import type { coreFlags } from "./core-flags.js";
import { type Flag, flag, type Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { DialCollector, WiredRelay } from "./wire-relay.js";

const collectorAddress: Flag<string> = {
  ...flag.text("HOST:PORT", "The collector that this node reports to."),
  expects: "a host and a port, such as fleet.example.com:10272",
  parse: (text) => (text === "" || parseRelayAddress(text) ? text : undefined),
};

/** Gives the socket's path. */
const criEndpoint: Flag<string> = {
  ...flag.text("SOCKET", "The container runtime, to compare what runs with the cached pods. It is only read."),
  expects: "a socket such as unix:///run/containerd/containerd.sock",
  parse: (text) => (text === "" ? text : /^(?:unix:(?:\/\/)?)?(\/.+)$/.exec(text)?.[1]),
};

export const fleetFlags = {
  "collector-addr": collectorAddress,
  "collector-ca-file": flag.text(
    "FILE",
    "The authority of the collector's certificate, where it is not the cluster's.",
  ),
  "cri-endpoint": criEndpoint,
};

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
