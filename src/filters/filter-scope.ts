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
import type { Filter, FilterInputs, Requirement } from "./filter.js";

/** One client's request, and the filters that it would get if the settings named it. */
export interface FilterScope {
  /** Identifies the reader, which is one identity and client reading one resource. */
  reader: string;
  client: string;
  resource: string;
  candidates: Filter[];
  /** Whether a watch starts from a resourceVersion, which means that the client already holds objects. */
  resumes: boolean;
}

export function filterScopeOf(request: ResourceRequest, { identity, client }: Principal): FilterScope {
  const { verb, version, subresource, params } = request;
  const resource = groupResource(request);
  const isObject = version === "v1" && (subresource === "" || subresource === "status");
  // Disabled filters count too, because a client may still hold their output from before a restart.
  const candidates = FILTERS.filter((one) => isObject && one.resources.includes(resource) && one.verbs.includes(verb));
  const sendsState = params.has("sendInitialEvents")
    ? flagOf(params, "sendInitialEvents")
    : parseVersion(params.get("resourceVersion")) === 0;
  return { reader: `${identity} ${client} ${resource}`, client, resource, candidates, resumes: !sendsState };
}

export function filtersFor({ candidates, client }: FilterScope, inputs: FilterInputs): Filter[] {
  return candidates.filter(({ name }) => inputs.clients[name]?.includes(client));
}

export function requirementsOf(filterScope: FilterScope, inputs: FilterInputs): Requirement[] {
  return filtersFor(filterScope, inputs).flatMap(({ requires }) => requires ?? []);
}

export function hasRequiredInputs(filterScope: FilterScope, inputs: FilterInputs): boolean {
  return requirementsOf(filterScope, inputs).every((requirement) => inputs[requirement] !== undefined);
}

/** Returns the object as this client sees it under `inputs`, or undefined if a filter hides it. */
export function applyFilters(
  filterScope: FilterScope,
  inputs: FilterInputs,
  item: RawObject,
  representation: Representation,
): RawObject | undefined {
  return filtersFor(filterScope, inputs).reduce<RawObject | undefined>(
    (seen, filter) => seen && filter.apply(seen, representation, inputs, filterScope.resource),
    item,
  );
}
