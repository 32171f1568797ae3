/** The kinds that are imported, which are those that kubelet needs to run pods. */
import { type Query, queryForName, type ResourceType } from "../kube/index.js";

export interface Kind extends ResourceType {
  name: string;
  namespaced: boolean;
  /** How kubelet reads it: as one list, as a list for each name, or with a GET for each. */
  read: "list" | "list-by-name" | "get";
}

function kind(name: string, path: string, scope: "namespaced" | "cluster", read: Kind["read"]): Kind {
  const [resource = "", group = ""] = path.split("/");
  return { name, group, version: "v1", resource, namespaced: scope === "namespaced", read };
}

export const PODS = kind("Pod", "pods", "namespaced", "list");
export const NODES = kind("Node", "nodes", "cluster", "list-by-name");
export const LEASES = kind("Lease", "leases/coordination.k8s.io", "namespaced", "get");
export const SERVICES = kind("Service", "services", "namespaced", "list");

/** The most important kinds come first. */
export const KINDS = [
  PODS,
  NODES,
  SERVICES,
  LEASES,
  kind("CSINode", "csinodes/storage.k8s.io", "cluster", "get"),
  kind("CSIDriver", "csidrivers/storage.k8s.io", "cluster", "list"),
  kind("RuntimeClass", "runtimeclasses/node.k8s.io", "cluster", "list"),
  kind("PersistentVolumeClaim", "persistentvolumeclaims", "namespaced", "get"),
  kind("PersistentVolume", "persistentvolumes", "cluster", "get"),
  kind("VolumeAttachment", "volumeattachments/storage.k8s.io", "cluster", "get"),
  kind("ServiceAccount", "serviceaccounts", "namespaced", "get"),
  kind("Secret", "secrets", "namespaced", "list-by-name"),
  kind("ConfigMap", "configmaps", "namespaced", "list-by-name"),
];

export function kindOf({ group, resource }: ResourceType): Kind | undefined {
  return KINDS.find((each) => each.resource === resource && each.group === group);
}

/** Identifies an imported entry, which is a whole list or one object. For a list, the namespace and name are empty. */
export interface EntryRef {
  kind: Kind;
  namespace: string;
  name: string;
}

/** Returns the query for which the entry claims to be the complete result. */
export function queryOf({ kind, namespace, name }: EntryRef, nodeName: string): Query {
  if (name) return queryForName(kind, namespace, name);
  const fields = kind === PODS ? [{ field: "spec.nodeName", equal: true, value: nodeName }] : [];
  return { group: kind.group, version: kind.version, resource: kind.resource, namespace: "", labels: [], fields };
}
