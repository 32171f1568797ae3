import type { Principal } from "../cache/index.js";
import {
  flagOf,
  groupResource,
  parseVersion,
  type RawObject,
  type Representation,
  type ResourceRequest,
} from "../kube/index.js";
import { FILTERS } from "./all-filters.js";
import type { Facts, Filter, Need } from "./filter.js";

/** One client's request, and the filters that it would get if the settings named it. */
export interface FilterScope {
  /** Tells this client's reads of this resource from all others. */
  reader: string;
  client: string;
  resource: string;
  candidates: Filter[];
  /** A watch of changes, by a client that holds objects already. */
  resumes: boolean;
}

export function filterScopeOf(request: ResourceRequest, { identity, client }: Principal): FilterScope {
  const { verb, version, subresource, params } = request;
  const resource = groupResource(request);
  const isObject = version === "v1" && (subresource === "" || subresource === "status");
  // Those that are off count too: a client may hold what they showed before a restart.
  const candidates = FILTERS.filter((one) => isObject && one.resources.includes(resource) && one.verbs.includes(verb));
  const sendsState = params.has("sendInitialEvents")
    ? flagOf(params, "sendInitialEvents")
    : parseVersion(params.get("resourceVersion")) === 0;
  return { reader: `${identity} ${client} ${resource}`, client, resource, candidates, resumes: !sendsState };
}

export function filtersFor({ candidates, client }: FilterScope, facts: Facts): Filter[] {
  return candidates.filter(({ name }) => facts.clients[name]?.includes(client));
}

export function needsOf(filterScope: FilterScope, facts: Facts): Need[] {
  return filtersFor(filterScope, facts).flatMap(({ needs }) => needs ?? []);
}

export function suffices(filterScope: FilterScope, facts: Facts): boolean {
  return needsOf(filterScope, facts).every((need) => facts[need] !== undefined);
}

/** The object as this audience sees it by these facts. */
export function show(
  filterScope: FilterScope,
  facts: Facts,
  item: RawObject,
  representation: Representation,
): RawObject | undefined {
  return filtersFor(filterScope, facts).reduce<RawObject | undefined>(
    (seen, filter) => seen && filter.apply(seen, representation, facts, filterScope.resource),
    item,
  );
}
