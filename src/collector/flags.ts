import { isIP } from "node:net";
import { type Flag, flag, type Settings } from "../base/index.js";
import { COLLECTOR_PORTS } from "../fleet-api/index.js";
import { coreFlags } from "../proxy/index.js";

function address(help: string, fallback: string): Flag<string> {
  const parse = (text: string): string | undefined => (text === fallback || isIP(text) ? text : undefined);
  return { ...flag.text("IP", help, fallback), expects: "an IP address", parse };
}

export const collectorFlags = {
  "root-dir": flag.text("DIR", "Where the nodes' last states are kept.", "/var/lib/edgehub-collector"),
  "tls-cert-file": flag.text("FILE", "The serving certificate, for the name in the hubs' --collector-addr. Required."),
  "tls-private-key-file": flag.text("FILE", "Its key. Required."),
  "client-ca-file": flag.text("FILE", "The CA of the nodes' certificates, usually the cluster's. Required."),
  "grpc-port": flag.port("The port for hubs, and for readers with a certificate.", COLLECTOR_PORTS.grpc),
  "grpc-bind-address": address("Its address, if not all of this machine's.", ""),
  "http-port": flag.port("The port of the page, the JSON API and the metrics.", COLLECTOR_PORTS.http),
  "http-bind-address": address("Its address. Off loopback it serves HTTPS, and needs tokens.", "127.0.0.1"),
  "reader-token-file": flag.text("FILE", "Tokens for the HTTP port, one per line, optionally followed by `operator`."),
  "reader-groups": flag.list(
    "GROUP",
    "Certificate groups that may read over gRPC.",
    undefined,
    "edgehub:fleet-readers",
  ),
  "operator-groups": flag.list(
    "GROUP",
    "Certificate groups that may also refresh, check and retire nodes.",
    undefined,
    "edgehub:fleet-operators,kubeadm:cluster-admins,system:masters",
  ),
  "log-level": coreFlags["log-level"],
};

export type CollectorSettings = Settings<typeof collectorFlags>;
