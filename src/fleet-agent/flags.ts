import { type Flag, flag, parseHostPort } from "../base/index.js";

const collectorAddress: Flag<string> = {
  ...flag.text("HOST:PORT", "The collector that this node reports to. It may be the --gateway-addr."),
  expects: "a host and a port, such as fleet.example.com:10272",
  parse: (text) => (text === "" || parseHostPort(text) ? text : undefined),
};

export const fleetFlags = {
  "collector-addr": collectorAddress,
  "collector-ca-file": flag.text(
    "FILE",
    "The authority of the collector's certificate, where it is not the cluster's.",
  ),
};

/** The comparison polls the runtime, so it runs only where `--cri-endpoint` names a socket. */
export function comparesRuntime(settings: { "cri-endpoint": string }): boolean {
  return settings["cri-endpoint"].startsWith("/");
}
