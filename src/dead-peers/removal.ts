/** Leaves the endpoints of some nodes out of EndpointSlices and Endpoints. */
import {
  type Editable,
  ENDPOINTS,
  editItem,
  type RawObject,
  type Representation,
  SLICE,
  SLICE_ENDPOINT,
  SUBSET,
  SUBSET_ADDRESS,
} from "../kube/index.js";
import type { Layout } from "../overlay/index.js";
import { type EndpointGroup, groupKeyOf, mentionsAny } from "./site-endpoints.js";

/** An immutable snapshot of which nodes are left out, and of which Services. */
export class Removal {
  /** The Services that keep these nodes' endpoints, as `namespace/name`. */
  readonly keptServices: string[];
  /** The keys of the groups that lose them. */
  private readonly reduced = new Set<string>();
  private readonly results = new WeakMap<RawObject, RawObject>();

  /** A Service with no other endpoint that serves keeps them: it could only lose by a wrong verdict. */
  constructor(
    readonly nodes: ReadonlySet<string>,
    groups: Iterable<EndpointGroup>,
    siteNodes: ReadonlySet<string>,
  ) {
    const kept = new Set<string>();
    for (const { key, service, isPoolScoped, endpoints } of groups) {
      if (!endpoints.some(({ node }) => nodes.has(node))) continue;
      const others = endpoints.filter(({ node }) => !nodes.has(node) && (!isPoolScoped || siteNodes.has(node)));
      if (others.some(({ isServing }) => isServing)) this.reduced.add(key);
      else kept.add(service);
    }
    this.keptServices = [...kept].sort();
  }

  /** Whether both make the same edits. */
  equals(other: Removal | undefined): boolean {
    return other !== undefined && areSame(this.nodes, other.nodes) && areSame(this.reduced, other.reduced);
  }

  apply(item: RawObject, representation: Representation, layout: Layout): RawObject {
    const known = this.results.get(item);
    if (known || !mentionsAny(item, this.nodes)) return known ?? item;
    const result = editItem(item, representation, (object) => {
      if (!this.reduced.has(groupKeyOf(item, object, layout))) return object;
      return layout === "slice"
        ? object.filter(SLICE.endpoints, (endpoint) => !this.nodes.has(endpoint.string(SLICE_ENDPOINT.nodeName)))
        : object.editEach(ENDPOINTS.subsets, (subset) => this.reduceSubset(subset));
    });
    this.results.set(item, result);
    return result;
  }

  /** The API allows no subset without an address, so one that becomes empty is removed. */
  private reduceSubset(subset: Editable): Editable | undefined {
    const lists = [SUBSET.addresses, SUBSET.notReadyAddresses];
    const stays = (address: Editable): boolean => !this.nodes.has(address.string(SUBSET_ADDRESS.nodeName));
    const reduced = lists.reduce((edited, list) => {
      const rest = edited.filter(list, stays);
      return rest !== edited && rest.messages(list).length === 0 ? rest.remove(list) : rest;
    }, subset);
    return lists.some((list) => reduced.messages(list).length > 0) ? reduced : undefined;
  }
}

function areSame(a: ReadonlySet<string>, b: ReadonlySet<string>): boolean {
  return a.size === b.size && [...a].every((each) => b.has(each));
}
