import type { Cache, Principal } from "../cache/index.js";
import { groupResource, type ResourceType } from "../kube/index.js";

/** The resources and clients that the operator keeps off the disk. They are proxied as usual, and get a 503 offline. */
export class Exclusions {
  constructor(
    /** Such as `secrets`, `widgets.example.com` or `serviceaccounts/token`. */
    private readonly resources: readonly string[],
    private readonly clients: readonly string[],
  ) {}

  hasResource(type: ResourceType, subresource = ""): boolean {
    const name = groupResource(type);
    return this.resources.includes(name) || this.resources.includes(`${name}/${subresource}`);
  }

  hasClient({ client }: Pick<Principal, "client">): boolean {
    return this.clients.some((excluded) => excluded.toLowerCase() === client);
  }

  /** Whether kubelet's reads of this resource are kept off the disk. */
  excludesForKubelet(type: ResourceType, subresource = ""): boolean {
    return this.hasClient({ client: "kubelet" }) || this.hasResource(type, subresource);
  }

  /** Removes what an earlier run kept, before it was excluded. */
  async purge(cache: Cache): Promise<void> {
    for (const view of cache.catalog.all()) {
      const { spec, clients } = view.record;
      if (this.hasResource(spec.query) || clients.every((client) => this.hasClient({ client }))) await cache.drop(view);
    }
  }
}
