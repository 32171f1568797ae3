import type { Asker } from "../cache/index.js";
import { type Item, parseVersion, type Form, flagOf, groupResource, type ResourceRequest } from "../kube/index.js";
import { FILTERS } from "./all-filters.js";
import type { Facts, Filter, Need } from "./filter.js";

/** One client's request, and the filters that it would get if the settings named it. */
export interface Audience {
  /** Tells this client's reads of this resource from all others. */
  reader: string;
  client: string;
  resource: string;
  candidates: Filter[];
  /** A watch of changes, by a client that holds objects already. */
  resumes: boolean;
}

export function audienceOf(request: ResourceRequest, { identity, client }: Asker): Audience {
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

export function filtersFor({ candidates, client }: Audience, facts: Facts): Filter[] {
  return candidates.filter(({ name }) => facts.clients[name]?.includes(client));
}

export function needsOf(audience: Audience, facts: Facts): Need[] {
  return filtersFor(audience, facts).flatMap(({ needs }) => needs ?? []);
}

export function suffices(audience: Audience, facts: Facts): boolean {
  return needsOf(audience, facts).every((need) => facts[need] !== undefined);
}

/** The object as this audience sees it by these facts. */
export function show(audience: Audience, facts: Facts, item: Item, form: Form): Item | undefined {
  return filtersFor(audience, facts).reduce<Item | undefined>(
    (seen, filter) => seen && filter.apply(seen, form, facts, audience.resource),
    item,
  );
}
