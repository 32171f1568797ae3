import { type Flag, flag, InputError, type Settings } from "../../base/index.js";
import { isDnsLabel } from "../../kube/index.js";

/** A generation's etcd listens for clients, for its peers, and for kubelet's probes. */
export const PORTS_PER_GENERATION = 3;
/** Three generations of a pool may run at once, and a node that moves is in two pools. */
export const PORT_SETS = 6;
const PORTS = PORTS_PER_GENERATION * PORT_SETS;
/** Certificates count in seconds, and each renewal is a write to every voter. */
const MIN_LIFETIME_MS = 10_000;

const namespace: Flag<string> = {
  ...flag.text("NAME", "The namespace of the pools' etcd pods and Secrets.", "edge-hub-pools"),
  expects: "lower-case letters, digits and dashes",
  parse: (text) => (isDnsLabel(text) ? text : undefined),
};

const image: Flag<string> = {
  ...flag.text("IMAGE", "The pools' image of etcd 3.4 or later."),
  expects: "an image's name, with no spaces",
  parse: (text) => (/\s/.test(text.trim()) ? undefined : text.trim()),
};

export const poolFlags = {
  "manage-pools": flag.switch("Run an etcd for each pool of labelled nodes."),
  "pool-etcd-image": image,
  "pool-etcd-port": flag.port(`The first of the ${PORTS} ports that a pool's etcd may take on a node.`, 10280),
  "pool-namespace": namespace,
  "pool-certificate-lifetime": flag.duration("How long the pools' certificates last.", "8760h"),
  "pool-wait-timeout": flag.duration("How long a pool waits for a hub or an etcd before it reports that.", "1m"),
};
export type PoolSettings = Settings<typeof poolFlags>;

export function checkPoolSettings(settings: PoolSettings): void {
  if (!settings["manage-pools"]) {
    if (!settings["pool-etcd-image"]) return;
    throw new InputError("--pool-etcd-image has no effect alone", "add --manage-pools, or leave it out");
  }
  if (!settings["pool-etcd-image"]) {
    const hint = "give an image of etcd 3.4 or later, such as the one that `kubeadm config images list` names";
    throw new InputError("--manage-pools needs --pool-etcd-image", hint);
  }
  const [port, highest] = [settings["pool-etcd-port"], 65536 - PORTS];
  if (port < 1024 || port > highest)
    throw new InputError(
      `etcd cannot take ${PORTS} ports from ${port}`,
      `give a --pool-etcd-port from 1024 to ${highest}`,
    );
  if (settings["pool-certificate-lifetime"] < MIN_LIFETIME_MS)
    throw new InputError("--pool-certificate-lifetime is under 10s", "make it longer than any outage, such as 8760h");
}
