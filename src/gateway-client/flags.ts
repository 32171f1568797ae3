import { type Flag, flag, parseHostPort } from "../base/index.js";

const gatewayAddress: Flag<string> = {
  ...flag.text("HOST:PORT", "The gateway through which to reach the API server. Without it, the hub goes direct."),
  expects: "a host and a port, such as gateway.example.com:10274",
  parse: (text) => (text === "" || parseHostPort(text) ? text : undefined),
};

const kubeletAddress: Flag<string> = {
  ...flag.text("HOST:PORT", "Kubelet's port, the only target of the gateway's tunnels, or `none`.", "127.0.0.1:10250"),
  expects: "a host and a port, such as 127.0.0.1:10250, or none",
  parse: (text) => (text === "none" || parseHostPort(text) ? text : undefined),
};

export const gatewayClientFlags = {
  "gateway-addr": gatewayAddress,
  "gateway-ca-file": flag.text("FILE", "The authority of the gateway's certificate, where it is not the cluster's."),
  "kubelet-addr": kubeletAddress,
};
