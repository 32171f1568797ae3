/** The resources that kubelet reads, and its queries for this node. */

import { type Query, queryForName, type ResourceType } from "../kube/index.js";

const core = (resource: string): ResourceType => ({ group: "", version: "v1", resource });
const storage = (resource: string): ResourceType => ({ group: "storage.k8s.io", version: "v1", resource });

export const TYPES = {
  Node: core("nodes"),
  Pod: core("pods"),
  Service: core("services"),
  ServiceAccount: core("serviceaccounts"),
  ConfigMap: core("configmaps"),
  Secret: core("secrets"),
  PersistentVolumeClaim: core("persistentvolumeclaims"),
  PersistentVolume: core("persistentvolumes"),
  VolumeAttachment: storage("volumeattachments"),
  CSINode: storage("csinodes"),
  CSIDriver: storage("csidrivers"),
  ResourceClaim: { group: "resource.k8s.io", version: "v1", resource: "resourceclaims" },
  ClusterTrustBundle: { group: "certificates.k8s.io", version: "v1beta1", resource: "clustertrustbundles" },
  RuntimeClass: { group: "node.k8s.io", version: "v1", resource: "runtimeclasses" },
};

export function everyOf(type: ResourceType): Query {
  return { group: type.group, version: type.version, resource: type.resource, namespace: "", labels: [], fields: [] };
}

export function nodeQuery(nodeName: string): Query {
  return queryForName(TYPES.Node, "", nodeName);
}

export function podsQuery(nodeName: string): Query {
  return { ...everyOf(TYPES.Pod), fields: [{ field: "spec.nodeName", equal: true, value: nodeName }] };
}
