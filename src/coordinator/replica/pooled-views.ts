/** Which views may go into the pool, and what they are called there. */

import { NODE_IDENTITY, type ViewSpec } from "../../cache/index.js";
import { groupResource, type Representation, type ResourceType, selectsAll } from "../../kube/index.js";
import { everyOf } from "../../node/index.js";

/** Tables are left out, because their cells go out of date with no event. */
const REPRESENTATIONS: Representation[] = ["json", "protobuf", "metadata-json", "metadata-protobuf"];

export function isSecret(type: ResourceType): boolean {
  return groupResource(type) === "secrets";
}

/** A view's name in the pool, such as `endpointslices.v1.discovery.k8s.io~protobuf`. */
function nameOf({ query: { resource, version, group }, asked }: ViewSpec): string {
  return `${resource}.${version}${group && `.${group}`}~${asked}`;
}

/** The node's own cluster-wide views of the pool-scoped resources, by name. */
export class PooledViews {
  readonly specs = new Map<string, ViewSpec>();

  constructor(types: readonly ResourceType[]) {
    for (const type of types.filter((each) => !isSecret(each))) {
      for (const asked of REPRESENTATIONS) {
        const spec = { identity: NODE_IDENTITY, query: everyOf(type), asked, single: false };
        this.specs.set(nameOf(spec), spec);
      }
    }
  }

  /** Returns undefined for a view that must stay out of the pool. */
  nameOf(spec: ViewSpec): string | undefined {
    if (spec.identity !== NODE_IDENTITY || spec.single || !selectsAll(spec.query)) return undefined;
    return this.specs.has(nameOf(spec)) ? nameOf(spec) : undefined;
  }
}
