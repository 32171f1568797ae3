import { type Flag, flag, parseHostPort } from "../base/index.js";

const collectorAddress: Flag<string> = {
  ...flag.text("HOST:PORT", "The collector that this node reports to."),
  expects: "a host and a port, such as fleet.example.com:10272",
  parse: (text) => (text === "" || parseHostPort(text) ? text : undefined),
};

/** Its parsed value is the socket's path. */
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
