import { Etcd } from "./etcd/client.js";
import { keyRootOf } from "./etcd/keys.js";
import type { PoolSettings } from "./flags.js";
import type { SitePool } from "./site.js";

/** The pool that `--enable-coordinator` and its flags name. */
export function poolFromFlags(settings: PoolSettings): SitePool {
  const tls = {
    ca: settings["coordinator-storage-ca-file"],
    cert: settings["coordinator-storage-cert-file"],
    key: settings["coordinator-storage-key-file"],
  };
  return {
    name: settings["nodepool-name"],
    generation: "own",
    members: undefined,
    previousEnded: true,
    keyRoot: keyRootOf(settings["coordinator-storage-prefix"], settings["nodepool-name"]),
    endpoints: settings["coordinator-storage-addr"],
    connect: (endpoint) => Etcd.connect(endpoint, tls),
  };
}
