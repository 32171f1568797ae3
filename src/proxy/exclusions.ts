import type { Asker } from "../cache/asker.js";
import { groupResource, type ResourceType } from "../kube/request.js";

/** What the operator keeps off the disk. It is proxied as usual, and gets a 503 offline. */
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

  hasClient({ client }: Pick<Asker, "client">): boolean {
    return this.clients.includes(client);
  }
}
