/** Recognises requests for the Lease that is a node's heartbeat. */
import type { ResourceRequest } from "./request.js";

const LEASES = { group: "coordination.k8s.io", resource: "leases", namespace: "kube-node-lease" };

export function isNodeLease({ group, resource, namespace, name }: ResourceRequest, nodeName: string): boolean {
  return group === LEASES.group && resource === LEASES.resource && namespace === LEASES.namespace && name === nodeName;
}

/** A create has the name only in its body, but a node may create no Lease other than its own. */
export function isLeaseWrite(request: ResourceRequest, nodeName: string): boolean {
  const { verb, subresource, name } = request;
  return (
    !subresource &&
    (verb === "update" || verb === "create") &&
    isNodeLease({ ...request, name: name || nodeName }, nodeName)
  );
}
