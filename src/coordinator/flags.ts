import { resolve } from "node:path";
import { authFlags } from "../auth/index.js";
import { type Flag, flag, InputError, parseHostPort, type Settings } from "../base/index.js";
import type { coreFlags } from "../proxy/index.js";
import { isSecret } from "./replica/pooled-views.js";

const etcdUrl = {
  expects: "URLs such as https://10.0.0.5:2379",
  parse(text: string): URL | undefined {
    const url = /^https?:\/\//.test(text) && URL.canParse(text) ? new URL(text) : undefined;
    return url?.href === `${url?.origin}/` ? url : undefined;
  },
};

const relayAddress: Flag<string> = {
  ...flag.text(
    "HOST:PORT",
    "Where this hub, while it leads, relays peers that are cut off, or none. In a managed pool: its InternalIP, port 10269.",
  ),
  expects: "an address at which its peers reach this node, and a port, such as 192.168.1.10:10269; or none",
  parse(text) {
    const host = parseHostPort(text)?.host;
    return text === "" || text === "none" || (host && host !== "0.0.0.0" && host !== "::") ? text : undefined;
  },
};

export const poolFlags = {
  "enable-coordinator": flag.switch("Join the pool that --nodepool-name names, with an etcd of your own."),
  "coordinator-storage-addr": flag.list("URL", "The pool's etcd.", etcdUrl),
  "coordinator-storage-prefix": flag.text("PREFIX", "What the pool's keys in etcd begin with.", "/registry"),
  "coordinator-storage-ca-file": flag.text("FILE", "The authority of etcd's certificate, for an https address."),
  "coordinator-storage-cert-file": flag.text("FILE", "This hub's client certificate for etcd."),
  "coordinator-storage-key-file": flag.text("FILE", "The key of that certificate."),
  "relay-address": relayAddress,
  "relay-client-ca-file": flag.text(
    "FILE",
    "The authority of the nodes' certificates, where it is not the API server's.",
  ),
  "pool-scope-resources": authFlags["pool-scope-resources"],
};

export type PoolSettings = Settings<typeof coreFlags & typeof poolFlags>;

/** Where a managed pool's assignment and certificates are kept. */
export function poolFolderOf(settings: Pick<PoolSettings, "root-dir">): string {
  return resolve(settings["root-dir"], "pool");
}

/** Refuses only mistakes in the flags themselves. A bad file or a dead etcd is a problem in the status instead. */
export function checkPoolSettings(settings: PoolSettings): void {
  const addresses = settings["coordinator-storage-addr"];
  if (!settings["enable-coordinator"]) {
    const hint = "add --enable-coordinator, or leave it out";
    if (addresses.length > 0) throw new InputError("--coordinator-storage-addr has no effect alone", hint);
    return;
  }
  if (!settings["nodepool-name"])
    throw new InputError("--enable-coordinator needs --nodepool-name", "give all of a site's hubs the same name");
  if (addresses.length === 0)
    throw new InputError("--enable-coordinator needs --coordinator-storage-addr", "give the URL of the pool's etcd");
  if (settings["working-mode"] === "cloud")
    throw new InputError("a hub in --working-mode cloud cannot join a pool", "leave out --enable-coordinator");
  if (settings["pool-scope-resources"].some(isSecret))
    throw new InputError("Secrets never go into a pool's etcd", "take them out of --pool-scope-resources");
  if (addresses.some(({ protocol }) => protocol === "https:") && !settings["coordinator-storage-ca-file"])
    throw new InputError("an https etcd needs --coordinator-storage-ca-file", "give the authority of its certificate");
  if (!settings["coordinator-storage-cert-file"] !== !settings["coordinator-storage-key-file"])
    throw new InputError("--coordinator-storage-cert-file and -key-file go together", "give both or neither");
}
