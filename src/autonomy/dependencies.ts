/** A dependency is something that kubelet requests from the API server, either to start or to run a pod. */
import { apiVersionOf, nameIn, type Query, queryForName, queryPath, type ResourceType } from "../kube/index.js";
import { everyOf, podsQuery, TYPES } from "../node/index.js";

export type Dependency = { key: string; what: string } & (
  | /** Kubelet lists and watches it. It does so even for one ConfigMap or Secret. */
  { kind: "list"; query: Query; optional: boolean }
  | { kind: "object"; query: Query; optional: boolean }
  /** The discovery document of the query's API group and version. */
  | { kind: "discovery"; query: Query; optional: false }
  | { kind: "token"; token: TokenDependency }
);

export interface TokenDependency {
  namespace: string;
  account: string;
  audiences: string[];
  expirationSeconds: number | undefined;
  boundTo: { kind: "Pod"; name: string; uid: string };
}

export type Kind = keyof typeof TYPES;

/** The types of object that kubelet reads on behalf of a pod. */
export const POD_DEPENDENCY_TYPES = [
  TYPES.ConfigMap,
  TYPES.Secret,
  TYPES.PersistentVolumeClaim,
  TYPES.PersistentVolume,
  TYPES.VolumeAttachment,
  TYPES.ResourceClaim,
];

export function dependencyByName(
  kind: Kind,
  namespace: string,
  name: string,
  optional = false,
  type: ResourceType = TYPES[kind],
): Dependency {
  const query = queryForName(type, namespace, name);
  const readAs = kind === "ConfigMap" || kind === "Secret" || kind === "Node" ? "list" : "object";
  return {
    kind: readAs,
    query,
    optional,
    key: keyOfQuery(query),
    what: `${kind} ${namespace ? `${namespace}/` : ""}${name}`,
  };
}

export function dependencyOfToken(token: TokenDependency): Dependency {
  const what = `a token of ServiceAccount ${token.namespace}/${token.account}`;
  return { kind: "token", token, key: JSON.stringify([token.boundTo.uid, token.audiences]), what };
}

/** The key is the same for a list that selects one name and for a GET of that object. */
export function keyOfQuery(query: Query): string {
  const name = nameIn(query);
  return queryPath(name ? queryForName(query, query.namespace, name) : query);
}

/** Each kubelet reads claims at one version of the API, the newest that it knows. */
export function dependencyOfResourceClaim(namespace: string, name: string, kubeletMinor = Infinity): Dependency {
  const version =
    kubeletMinor >= 34 ? "v1" : kubeletMinor >= 32 ? "v1beta1" : kubeletMinor === 31 ? "v1alpha3" : "v1alpha2";
  return dependencyByName("ResourceClaim", namespace, name, false, { ...TYPES.ResourceClaim, version });
}

/** From 1.33 on, kubelet first looks for the API in discovery. `version` is the one that it has used, if any. */
export function trustBundleDependencies(version: string | undefined, kubeletMinor = Infinity): Dependency[] {
  const usesDiscovery = kubeletMinor >= 33;
  const query = everyOf({ ...TYPES.ClusterTrustBundle, version: version ?? (usesDiscovery ? "v1beta1" : "v1alpha1") });
  const what = `the discovery of ${apiVersionOf(query)}`;
  const discovery: Dependency = { kind: "discovery", query, optional: false, key: what, what };
  return [list("ClusterTrustBundles", query), ...(usesDiscovery ? [discovery] : [])];
}

function list(what: string, query: Query): Dependency {
  return { kind: "list", query, optional: false, key: keyOfQuery(query), what: `the list of ${what}` };
}

/** Kubelet starts no pod before it has these. */
export function kubeletDependencies(nodeName: string): Dependency[] {
  const notHeadless = [{ field: "spec.clusterIP", equal: false, value: "None" }];
  return [
    dependencyByName("Node", "", nodeName),
    // Kubelet creates the CSINode, so it is absent until kubelet has run once.
    dependencyByName("CSINode", "", nodeName, true),
    list("the node's pods", podsQuery(nodeName)),
    list("Services", { ...everyOf(TYPES.Service), fields: notHeadless }),
    list("CSIDrivers", everyOf(TYPES.CSIDriver)),
    list("RuntimeClasses", everyOf(TYPES.RuntimeClass)),
  ];
}
