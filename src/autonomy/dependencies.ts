/** A dependency is something that kubelet requests from the API server, either to start or to run a pod. */
import { nameIn, type Query, queryForName, queryPath } from "../kube/index.js";
import { everyOf, podsQuery, TYPES } from "../node/index.js";

export type Dependency = { key: string; what: string } & (
  | /** Kubelet lists and watches it. It does so even for one ConfigMap or Secret. */
  { kind: "list"; query: Query; optional: boolean }
  | { kind: "object"; query: Query; optional: boolean }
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
];

export function dependencyByName(kind: Kind, namespace: string, name: string, optional = false): Dependency {
  const query = queryForName(TYPES[kind], namespace, name);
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

/** Kubelet starts no pod before it has these. */
export function kubeletDependencies(nodeName: string): Dependency[] {
  const list = (what: string, query: Query): Dependency => ({
    kind: "list",
    query,
    optional: false,
    key: keyOfQuery(query),
    what: `the list of ${what}`,
  });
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
