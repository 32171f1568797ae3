/** The hub's flags. They import little, as they are read before the rest of the hub is loaded. */
import { parseRelayAddress } from "../coordinator/relay/address.js";
import { FILTER_NAMES, SETTINGS_NAME } from "../filters/names.js";
import type { AllowedUser } from "../identity/plain-port.js";
import type { ResourceType } from "../kube/request.js";
import { certificateFlags } from "./certificate-flags.js";
import { coreFlags } from "./core-flags.js";
import { type Flag, flag } from "./flags.js";
import { poolFlags } from "./pool-flags.js";

export const encryptionFlags = {
  "cache-key-file": flag.text("FILE", "Keys for the cache, one a line. The first encrypts it, and any decrypts it."),
};

const userId = {
  expects: "numeric user IDs, or any",
  parse: (text: string): AllowedUser | undefined =>
    text === "any" ? text : /^\d{1,10}$/.test(text) ? Number(text) : undefined,
};

const resourceType = {
  expects: "group/version/resource, such as /v1/configmaps or example.com/v1/widgets",
  parse(text: string): ResourceType | undefined {
    const [, group = "", version, resource] = /^([a-z0-9.-]*)\/([a-z0-9]+)\/([a-z0-9-]+)$/.exec(text) ?? [];
    return version && resource ? { group, version, resource } : undefined;
  },
};

export const identityFlags = {
  "proxy-allowed-users": flag.list(
    "UID",
    "Users who may speak as the node on the plain port, beside root and the hub's own. `any` lifts the check.",
    userId,
  ),
  "pool-scope-resources": flag.list(
    "GROUP/VERSION/RESOURCE",
    "Resources that all callers share one view of, beside Services, Endpoints and EndpointSlices.",
    resourceType,
  ),
};

const size = flag.size(
  "What one pod's identity may make the hub hold. `auto` is an eighth of the hub's memory limit, or of the machine's memory.",
  "auto",
);

export const limitFlags = {
  "max-caller-memory": {
    ...size,
    expects: `auto, or ${size.expects}`,
    parse: (text) => (text === "auto" ? text : size.parse(text)),
  } satisfies Flag<number | "auto">,
};

const filterName = {
  expects: `* or names out of ${FILTER_NAMES.join(", ")}`,
  parse: (text: string): string | undefined => (text === "*" || FILTER_NAMES.includes(text) ? text : undefined),
};

export const filterFlags = {
  "enable-resource-filter": flag.switch("Adapt what kubelet, kube-proxy and others read to the edge.", true),
  "disabled-resource-filters": flag.list("FILTER", "Filters to turn off, or * for all.", filterName),
  namespace: {
    ...flag.text("NAME", `Where the ConfigMap ${SETTINGS_NAME} is.`, "kube-system"),
    expects: "a namespace's name, such as kube-system",
    parse: (text: string): string | undefined => (/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(text) ? text : undefined),
  },
};

export const overlayFlags = {
  "enable-service-overlay": flag.switch(
    "While the cloud is away, put pods' new addresses and readiness into EndpointSlices and Endpoints.",
    true,
  ),
};

const relayAddress: Flag<string> = {
  ...flag.text("HOST:PORT", "Where this hub, while it leads its pool, carries the traffic of peers that are cut off."),
  expects: "an address at which its peers reach this node, and a port, such as 192.168.1.10:10269",
  parse(text) {
    const host = parseRelayAddress(text)?.host;
    return text === "" || (host && host !== "0.0.0.0" && host !== "::") ? text : undefined;
  },
};

export const relayFlags = {
  "relay-address": relayAddress,
  "relay-client-ca-file": flag.text(
    "FILE",
    "The authority of the nodes' certificates, where it is not the API server's.",
  ),
};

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

export const yurtHubFlags = {
  "kubelet-root-dir": flag.text(
    "DIR",
    "Kubelet's folder. An import of YurtHub's cache is checked against it, and takes the pods' tokens from it.",
    "/var/lib/kubelet",
  ),
  "pod-manifest-path": flag.text("DIR", "Kubelet's static pods, for OTA upgrades.", "/etc/kubernetes/manifests"),
};

export const hubFlags = {
  ...coreFlags,
  ...encryptionFlags,
  ...certificateFlags,
  ...identityFlags,
  ...limitFlags,
  ...filterFlags,
  ...overlayFlags,
  ...poolFlags,
  ...relayFlags,
  ...fleetFlags,
  ...yurtHubFlags,
};
