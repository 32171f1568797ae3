import { isIP } from "node:net";
import { type Flag, flag, parseHostPort, type Settings } from "../base/index.js";
import { GATEWAY_PORTS } from "../gateway-api/index.js";
import { coreFlags } from "../proxy/index.js";
import { egressFlags } from "./egress/flags.js";

function address(help: string, fallback: string): Flag<string> {
  const parse = (text: string): string | undefined => (text === fallback || isIP(text) ? text : undefined);
  return { ...flag.text("IP", help, fallback), expects: "an IP address", parse };
}

export const gatewayFlags = {
  kubeconfig: flag.text(
    "FILE",
    "The gateway's own credentials and server. In a pod, its service account is the default.",
  ),
  "service-account-dir": flag.text(
    "DIR",
    "Where a pod's service account is mounted.",
    "/var/run/secrets/kubernetes.io/serviceaccount",
  ),
  "tls-cert-file": flag.text("FILE", "The serving certificate, for the name in the hubs' --gateway-addr."),
  "tls-private-key-file": flag.text("FILE", "Its key."),
  "cert-dir": flag.text(
    "DIR",
    "In place of those two: get and renew a certificate from the cluster, and keep it here.",
  ),
  "client-ca-file": flag.text("FILE", "The CA of the nodes' certificates, usually the cluster's. Required."),
  port: flag.port("The port for hubs.", GATEWAY_PORTS.hubs),
  "bind-address": address("Its address, if not all of this machine's.", ""),
  "serve-port": flag.port("The port of /healthz, /readyz and /metrics.", GATEWAY_PORTS.serve),
  "serve-bind-address": address("Its address.", "127.0.0.1"),
  "collector-addr": {
    ...flag.text("HOST:PORT", "The collector to which the hubs' fleet reports are passed."),
    expects: "a host and a port, such as edge-hub-collector.kube-system.svc:10272",
    parse: (text: string) => (text === "" || parseHostPort(text) ? text : undefined),
  },
  "max-delta-memory": flag.size("The memory for copies of the hubs' objects, against which events are coded.", "256Mi"),
  ...egressFlags,
  "log-level": coreFlags["log-level"],
};

export type GatewaySettings = Settings<typeof gatewayFlags>;
