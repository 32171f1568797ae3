/** Says whether the Leases that a request is about live at the site, in the cloud or in both. */
import { unescape as decodeLeniently } from "node:querystring";
import {
  type ApiRequest,
  keyMatches,
  nameIn,
  parseFieldSelector,
  type Query,
  queryForName,
  type ResourceRequest,
  SelectorError,
} from "../kube/index.js";
import type { LeaseName } from "./contract.js";
import { ANY_NAME, NODE_LEASE_NAMESPACE, partsOf } from "./patterns.js";

export const LEASES = { group: "coordination.k8s.io", version: "v1", resource: "leases" };

/** With `both`, `patterns` are those that the request could select. */
export type Scope = { home: "site" | "cloud" } | { home: "both"; patterns: string[] };

/** Whether the request is for Leases, in any version, and not only for the nodes' own. */
export function isForLeases(request: ApiRequest): request is ResourceRequest {
  return (
    request.kind === "resource" &&
    request.group === LEASES.group &&
    request.resource === LEASES.resource &&
    request.namespace !== NODE_LEASE_NAMESPACE
  );
}

/** Whether the server could take a URL that the hub finds malformed for a request for Leases. */
export function mayMeanLeases(url: string): boolean {
  const path = decodeLeniently(url.split("?")[0] ?? "");
  return path.includes(LEASES.group) && path.includes(LEASES.resource);
}

/** What the request selects by namespace and name. A bad selector narrows nothing. */
export function keysOf({ verb, namespace, name, params }: ResourceRequest): Query {
  if (name) return queryForName(LEASES, namespace, name);
  const all = { ...LEASES, namespace, labels: [], fields: [] };
  if (verb !== "list" && verb !== "watch" && verb !== "deletecollection") return all;
  try {
    return { ...all, fields: parseFieldSelector(params.get("fieldSelector") ?? "") };
  } catch (error) {
    if (error instanceof SelectorError) return all;
    throw error;
  }
}

/** The one namespace and the one name that the query is limited to. Each is empty if there is none. */
export function targetOf(query: Query): LeaseName {
  const selected = query.fields.find(({ field, equal }) => field === "metadata.namespace" && equal);
  return { namespace: query.namespace || (selected?.value ?? ""), name: nameIn(query) ?? "" };
}

export function scopeOf(patterns: readonly string[], query: Query): Scope {
  const anyName = { ...query, fields: query.fields.filter(({ field }) => field !== "metadata.name") };
  const isWhole = (pattern: string): boolean => partsOf(pattern).name === ANY_NAME;
  const selected = patterns.filter((pattern) => keyMatches(isWhole(pattern) ? anyName : query, partsOf(pattern)));
  if (selected.length === 0) return { home: "cloud" };
  const { namespace, name } = targetOf(query);
  return namespace && (name || selected.some(isWhole)) ? { home: "site" } : { home: "both", patterns: selected };
}
