import {
  type Editable,
  ENDPOINTS,
  editItem,
  type Field,
  keyOf,
  METADATA,
  OBJECT,
  type RawObject,
  type Representation,
  readItem,
  SLICE,
  SLICE_ENDPOINT,
  SUBSET,
  SUBSET_ADDRESS,
} from "../../kube/index.js";
import type { Filter, TopologyScope } from "../filter.js";

const TOPOLOGY_ANNOTATION = "openyurt.io/topologyKeys";
export const SERVICE_LABEL = "kubernetes.io/service-name";
const SCOPES = new Map<string | undefined, TopologyScope>([
  ["kubernetes.io/hostname", "node"],
  ["openyurt.io/nodepool", "pool"],
  ["kubernetes.io/zone", "pool"],
]);

export function scopeOf(service: RawObject, representation: Representation): TopologyScope | undefined {
  const annotations = readItem(service, representation).message(OBJECT.metadata).stringMap(METADATA.annotations);
  return SCOPES.get(annotations.get(TOPOLOGY_ANNOTATION));
}

/** Keeps a Service's traffic on this node or in its pool, as other sites may be out of reach. */
export const serviceTopology: Filter = {
  name: "servicetopology",
  clients: ["kube-proxy", "coredns", "nginx-ingress-controller"],
  resources: ["endpointslices.discovery.k8s.io", "endpoints"],
  verbs: ["list", "watch"],
  requires: "topology",
  apply(item, representation, { topology, nodeName }, resource) {
    const isSlice = resource !== "endpoints";
    const name = isSlice ? serviceOfSlice(item, representation) : item.name;
    const scope = topology?.scopes[keyOf({ namespace: item.namespace, name })];
    if (!scope) return item;
    const nodes = scope === "pool" ? topology.members : [nodeName];
    const isNear = (field: Field) => (endpoint: Editable) => nodes.includes(endpoint.string(field));
    return editItem(item, representation, (object) =>
      isSlice
        ? object.filter(SLICE.endpoints, isNear(SLICE_ENDPOINT.nodeName))
        : object.editEach(ENDPOINTS.subsets, (subset) => narrowSubset(subset, isNear(SUBSET_ADDRESS.nodeName))),
    );
  },
};

function serviceOfSlice(slice: RawObject, representation: Representation): string {
  return readItem(slice, representation).message(OBJECT.metadata).stringMap(METADATA.labels).get(SERVICE_LABEL) ?? "";
}

/** The API allows no subset without an address, so one that becomes empty is removed. */
function narrowSubset(subset: Editable, keep: (address: Editable) => boolean): Editable | undefined {
  const lists = [SUBSET.addresses, SUBSET.notReadyAddresses];
  const narrowed = lists.reduce((edited, list) => edited.filter(list, keep), subset);
  return lists.some((list) => narrowed.messages(list).length > 0) ? narrowed : undefined;
}
