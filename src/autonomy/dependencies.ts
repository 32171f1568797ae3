/** What kubelet asks the API server for when it starts, and for each pod. */
import { nameIn, type Query, queryForName, queryPath } from "../kube/index.js";
import { everyOf, podsQuery, TYPES } from "../node/index.js";

export type Need = { key: string; what: string } & (
  | /** Kubelet lists and watches it. It does so even for one ConfigMap or Secret. */
  { is: "list"; query: Query; optional: boolean }
  | { is: "object"; query: Query; optional: boolean }
  | { is: "token"; token: TokenNeed }
);

export interface TokenNeed {
  namespace: string;
  account: string;
  audiences: string[];
  expirationSeconds: number | undefined;
  boundTo: { kind: "Pod"; name: string; uid: string };
}

export type Kind = keyof typeof TYPES;

export function needByName(kind: Kind, namespace: string, name: string, optional = false): Need {
  const query = queryForName(TYPES[kind], namespace, name);
  const is = kind === "ConfigMap" || kind === "Secret" || kind === "Node" ? "list" : "object";
  return { is, query, optional, key: keyOfQuery(query), what: `${kind} ${namespace ? `${namespace}/` : ""}${name}` };
}

export function needOfToken(token: TokenNeed): Need {
  const what = `a token of ServiceAccount ${token.namespace}/${token.account}`;
  return { is: "token", token, key: JSON.stringify([token.boundTo.uid, token.audiences]), what };
}

/** Equal for a list by name and a GET of one object. */
export function keyOfQuery(query: Query): string {
  const name = nameIn(query);
  return queryPath(name ? queryForName(query, query.namespace, name) : query);
}

/** Kubelet starts no pod before it has these. */
export function needsToStart(nodeName: string): Need[] {
  const list = (what: string, query: Query): Need => ({
    is: "list",
    query,
    optional: false,
    key: keyOfQuery(query),
    what: `the list of ${what}`,
  });
  const notHeadless = [{ field: "spec.clusterIP", equal: false, value: "None" }];
  return [
    needByName("Node", "", nodeName),
    // Kubelet makes it, so it is absent until kubelet has first run.
    needByName("CSINode", "", nodeName, true),
    list("the node's pods", podsQuery(nodeName)),
    list("Services", { ...everyOf(TYPES.Service), fields: notHeadless }),
    list("CSIDrivers", everyOf(TYPES.CSIDriver)),
    list("RuntimeClasses", everyOf(TYPES.RuntimeClass)),
  ];
}
