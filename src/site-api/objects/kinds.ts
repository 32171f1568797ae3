/** The kinds that the site API serves. Secrets are not among them. */
import type { ResourceType } from "../../kube/index.js";
import { POD_TABLE } from "./pod-table.js";
import {
  CONFIG_MAP_TABLE,
  EVENT_TABLE,
  LEASE_TABLE,
  NODE_TABLE,
  SERVICE_TABLE,
  SLICE_TABLE,
  type Table,
} from "./tables.js";

export interface Kind extends ResourceType {
  kind: "Pod" | "Node" | "Event" | "Service" | "EndpointSlice" | "ConfigMap" | "Lease";
  shortNames?: string[];
  /** Each member has its own, so a technician's list asks them all. */
  isPerNode: boolean;
  /** What a list has. `WHERE` stands for the node or the pool. */
  scope: string;
  /** What a field selector may name, besides the name and the namespace. */
  fields: string[];
  table: Table<never>;
}

const CORE = { group: "", version: "v1" };
const words = (text: string): string[] => text.split(" ");

export const PODS: Kind = {
  ...CORE,
  resource: "pods",
  kind: "Pod",
  shortNames: ["po"],
  isPerNode: true,
  scope: "the pods of WHERE",
  fields: [
    ...words("nodeName restartPolicy schedulerName serviceAccountName hostNetwork").map((name) => `spec.${name}`),
    ...words("phase podIP nominatedNodeName").map((name) => `status.${name}`),
  ],
  table: POD_TABLE,
};

export const NODES: Kind = {
  ...CORE,
  resource: "nodes",
  kind: "Node",
  shortNames: ["no"],
  isPerNode: true,
  scope: "WHERE",
  fields: ["spec.unschedulable"],
  table: NODE_TABLE,
};

export const KINDS: Kind[] = [
  {
    ...CORE,
    resource: "configmaps",
    kind: "ConfigMap",
    shortNames: ["cm"],
    isPerNode: true,
    scope: "the ConfigMaps cached in WHERE",
    fields: [],
    table: CONFIG_MAP_TABLE,
  },
  {
    ...CORE,
    resource: "events",
    kind: "Event",
    shortNames: ["ev"],
    isPerNode: true,
    scope: "the recent Events that come from WHERE",
    fields: [
      ...words("kind namespace name uid apiVersion resourceVersion fieldPath").map((name) => `involvedObject.${name}`),
      ...words("reason reportingComponent source type"),
    ],
    table: EVENT_TABLE,
  },
  NODES,
  PODS,
  {
    ...CORE,
    resource: "services",
    kind: "Service",
    shortNames: ["svc"],
    isPerNode: false,
    scope: "the Services known in WHERE",
    fields: ["spec.clusterIP", "spec.type"],
    table: SERVICE_TABLE,
  },
  {
    group: "coordination.k8s.io",
    version: "v1",
    resource: "leases",
    kind: "Lease",
    isPerNode: false,
    scope: "the site Leases of WHERE",
    fields: [],
    table: LEASE_TABLE,
  },
  {
    group: "discovery.k8s.io",
    version: "v1",
    resource: "endpointslices",
    kind: "EndpointSlice",
    isPerNode: false,
    scope: "the EndpointSlices known in WHERE",
    fields: [],
    table: SLICE_TABLE,
  },
];

export function kindFor({ group, resource }: Omit<ResourceType, "version">): Kind | undefined {
  return KINDS.find((kind) => kind.group === group && kind.resource === resource);
}
