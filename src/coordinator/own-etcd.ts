import { keyRootOf } from "./etcd/keys.js";
import type { PoolSettings } from "./flags.js";
import type { SitePool } from "./site.js";

/** The pool that the flags name, if they do. */
export function poolFromFlags(settings: PoolSettings): SitePool | undefined {
  if (!settings["enable-coordinator"]) return undefined;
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
    connect: async (endpoint) => (await import("./etcd/client.js")).Etcd.connect(endpoint, tls),
  };
}
