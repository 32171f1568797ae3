/** The columns that kubectl prints for each kind, as the API server fills them. Pods are in pod-table.ts. */
import { ageOf, type Column, column } from "../../kube/index.js";
import type { ConfigMap, EndpointSlice, Event, Lease, Node, Service } from "./types.js";

export interface Table<Shown> {
  columns: Column[];
  cells(object: Shown): (string | number)[];
}

export const [NONE, UNKNOWN, UNSET] = ["<none>", "<unknown>", "<unset>"];
export const WIDE = 1;
export const NAME = column("Name", "The object's name.");
export const AGE = column("Age", "The time since it was created.");
/** A longer list of ports or addresses is cut short. */
const MAX_LISTED = 3;

export const NODE_TABLE: Table<Node> = {
  columns: [
    NAME,
    column("Status", "Whether it is ready, and takes pods."),
    column("Roles", "The roles in its labels."),
    AGE,
    column("Version", "Kubelet's version."),
    column("Internal-IP", "Its first internal address.", WIDE),
    column("External-IP", "Its first external address.", WIDE),
    column("OS-Image", "Its operating system.", WIDE),
    column("Kernel-Version", "Its kernel.", WIDE),
    column("Container-Runtime", "Its container runtime.", WIDE),
  ],
  cells({ metadata, spec, status: { conditions = [], addresses = [], nodeInfo = {} } }) {
    const ready = conditions.find(({ type }) => type === "Ready");
    const state = !ready ? "Unknown" : ready.status === "True" ? "Ready" : "NotReady";
    const roles = Object.entries(metadata.labels ?? {}).flatMap(
      ([key, value]) =>
        (key === "kubernetes.io/role" ? value : /^node-role\.kubernetes\.io\/(.*)/.exec(key)?.[1]) || [],
    );
    const address = (wanted: string): string => addresses.find(({ type }) => type === wanted)?.address ?? NONE;
    return [
      metadata.name,
      spec.unschedulable ? `${state},SchedulingDisabled` : state,
      [...new Set(roles)].sort().join() || NONE,
      ageOf(metadata.creationTimestamp),
      nodeInfo.kubeletVersion ?? "",
      address("InternalIP"),
      address("ExternalIP"),
      ...[nodeInfo.osImage, nodeInfo.kernelVersion, nodeInfo.containerRuntimeVersion].map((text) => text || UNKNOWN),
    ];
  },
};

export const SERVICE_TABLE: Table<Service> = {
  columns: [
    NAME,
    column("Type", "How it is exposed."),
    column("Cluster-IP", "Its address in the cluster."),
    column("External-IP", "Its addresses outside."),
    column("Port(s)", "Its ports."),
    AGE,
    column("Selector", "The labels of its pods.", WIDE),
  ],
  cells(service) {
    const { metadata, spec } = service;
    const ports = spec.ports?.map(
      ({ port, nodePort, protocol }) => `${port}${nodePort ? `:${nodePort}` : ""}/${protocol}`,
    );
    const selector = Object.keys(spec.selector ?? {})
      .sort()
      .map((key) => `${key}=${spec.selector?.[key]}`);
    const age = ageOf(metadata.creationTimestamp);
    return [
      metadata.name,
      spec.type ?? "",
      spec.clusterIP || NONE,
      externalAddresses(service),
      ports?.join() || NONE,
      age,
      selector.join() || NONE,
    ];
  },
};

function externalAddresses({ spec: { type, externalName = "", externalIPs = [] }, status }: Service): string {
  if (type === "ExternalName") return externalName;
  if (type !== "LoadBalancer") return externalIPs.join() || NONE;
  const ingress = status?.loadBalancer?.ingress?.flatMap(({ ip, hostname }) => ip || hostname || []);
  return [...[...new Set(ingress)].sort(), ...externalIPs].join() || "<pending>";
}

export const SLICE_TABLE: Table<EndpointSlice> = {
  columns: [
    NAME,
    column("AddressType", "The family of its addresses."),
    column("Ports", "The endpoints' ports."),
    column("Endpoints", "The endpoints' addresses."),
    AGE,
  ],
  cells: ({ metadata, addressType, ports, endpoints }) => [
    metadata.name,
    addressType,
    shortList(ports?.map(({ port, name }) => String(port ?? name ?? "*")) ?? []),
    shortList(endpoints?.flatMap(({ addresses }) => addresses) ?? []),
    ageOf(metadata.creationTimestamp),
  ],
};

function shortList(all: string[]): string {
  const shown = all.slice(0, MAX_LISTED).join();
  return all.length > MAX_LISTED ? `${shown} + ${all.length - MAX_LISTED} more...` : shown || UNSET;
}

export const CONFIG_MAP_TABLE: Table<ConfigMap> = {
  columns: [NAME, column("Data", "How many keys it has."), AGE],
  cells: ({ metadata, data = {}, binaryData = {} }) => [
    metadata.name,
    Object.keys(data).length + Object.keys(binaryData).length,
    ageOf(metadata.creationTimestamp),
  ],
};

export const LEASE_TABLE: Table<Lease> = {
  columns: [NAME, column("Holder", "Who holds the Lease."), AGE],
  cells: ({ metadata, spec }) => [metadata.name, spec.holderIdentity ?? "", ageOf(metadata.creationTimestamp)],
};

export const EVENT_TABLE: Table<Event> = {
  columns: [
    column("Last Seen", "The time since it last happened."),
    column("Type", "Normal or Warning."),
    column("Reason", "One word for what happened."),
    column("Object", "What it happened to."),
    column("Subobject", "The part of that object.", WIDE),
    column("Source", "Who reported it.", WIDE),
    column("Message", "What happened."),
    column("First Seen", "The time since it first happened.", WIDE),
    column("Count", "How often it has happened.", WIDE),
    { ...NAME, priority: WIDE },
  ],
  cells(event) {
    const { involvedObject: about, source = {}, series } = event;
    const first = event.firstTimestamp || event.eventTime;
    const host = source.host || event.reportingInstance;
    return [
      ageOf(series ? series.lastObservedTime : event.lastTimestamp || first),
      event.type ?? "",
      event.reason ?? "",
      `${about.kind?.toLowerCase() ?? ""}${about.name ? `/${about.name}` : ""}`,
      about.fieldPath ?? "",
      `${source.component || event.reportingComponent || ""}${host ? `, ${host}` : ""}`,
      event.message?.trim() ?? "",
      ageOf(first),
      series ? (series.count ?? 0) : event.count || 1,
      event.metadata.name,
    ];
  },
};
