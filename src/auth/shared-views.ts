/** One view of each pool-scoped resource, under the node's identity, for all who may read it. */
import { type Cache, isKubelet, NODE_IDENTITY, nodePrincipal, type Principal } from "../cache/index.js";
import {
  groupResource,
  isTable,
  matcherFor,
  nameIn,
  type Query,
  type Read,
  type ResourceType,
  selectsAll,
} from "../kube/index.js";
import type { Rights } from "./rights.js";
import type { Attributes } from "./self-reviews.js";

export const POOL_SCOPED: readonly ResourceType[] = [
  { group: "", version: "v1", resource: "services" },
  { group: "", version: "v1", resource: "endpoints" },
  { group: "discovery.k8s.io", version: "v1", resource: "endpointslices" },
];

/** Reads that go on to the cloud leave views of their own beside the shared one. This many stay for each resource. */
export const MAX_NARROW_VIEWS = 256;

/** A review that takes longer, as in an overloaded server's queue, leaves the request to a view of its own. */
const FIRST_REVIEW_MS = 5_000;

export interface SharedView {
  owner: Principal;
  query: Query;
  revoked?: AbortSignal | undefined;
}

export interface SharingOptions {
  types: readonly ResourceType[];
  cache: Pick<Cache, "catalog" | "reflectorOf" | "drop">;
  rights: Rights;
  /** Apart from the callers', so that theirs cannot push them out. */
  nodeRights: Rights;
  exclusions: { hasResource(type: ResourceType): boolean; hasClient(principal: Principal): boolean };
  isOnline(): boolean;
}

export class SharedViews {
  constructor(private readonly options: SharingOptions) {}

  isShared(principal: Principal, type: ResourceType): boolean {
    const { types, exclusions } = this.options;
    const listed = types.some(
      ({ group, version, resource }) => group === type.group && version === type.version && resource === type.resource,
    );
    return listed && !exclusions.hasResource(type) && !exclusions.hasClient(principal);
  }

  /** Nothing means that the asker uses views of its own. `deadline` is on the monotonic clock. */
  async share(
    principal: Principal,
    read: Read,
    deadline: number,
    finished: AbortSignal,
  ): Promise<SharedView | undefined> {
    const [representation] = read.representations;
    if (!this.isShared(principal, read.query) || isTable(representation) || !matcherFor(read.query, representation))
      return undefined;
    const query = { ...read.query, namespace: "", labels: [], fields: [] };
    const { rights, isOnline } = this.options;
    const [own, nodes] = [this.holds(principal.identity, query), this.holds(NODE_IDENTITY, query)];
    // With nothing cached that could answer, there is nothing to gain by not waiting for a slow cloud.
    const timeoutMs = own || nodes ? deadline - performance.now() : FIRST_REVIEW_MS;
    if (principal.identity === NODE_IDENTITY) {
      const isCertain = groupResource(query) === "services" || selectsAll(read.query) || this.isLive(query);
      const mayAsk = read.verb === "watch" || (read.verb === "list" && read.freshness.need !== "latest");
      return isCertain || (await this.nodeMay(query, mayAsk, timeoutMs)) ? { owner: principal, query } : undefined;
    }

    if (!nodes && !isOnline()) return undefined;
    const attributes = attributesOf(read.verb, read.query);
    const isNew = !own && !(await rights.had(principal, attributes));
    const [callerMay, nodeMay] = await Promise.all([
      rights.has(principal, attributes, isNew ? FIRST_REVIEW_MS : timeoutMs),
      this.nodeMay(query, true, isNew ? FIRST_REVIEW_MS : timeoutMs),
    ]);
    if (!callerMay || !nodeMay) return undefined;
    await this.trim(query);
    const revoked = read.verb === "watch" ? rights.hold(principal, attributes, finished) : undefined;
    return { owner: ownerFor(principal), query, revoked };
  }

  /** Whose views must learn of the asker's write, beside its own. */
  ownerOfWrite(principal: Principal, type: ResourceType): Principal | undefined {
    return principal.identity !== NODE_IDENTITY && this.isShared(principal, type) ? ownerFor(principal) : undefined;
  }

  /** A shared read was answered 403, which may have been meant for the asker or for the node. */
  async doubt(principal: Principal, type: ResourceType): Promise<void> {
    const { rights, nodeRights } = this.options;
    await Promise.all([rights.doubt(principal, type), this.isLive(type) || nodeRights.doubt(THE_NODE, type)]);
  }

  /** Drops the least recently used of the views that callers' requests have left under the node's identity. */
  async trim(type: ResourceType): Promise<void> {
    const { cache } = this.options;
    const narrow = cache.catalog
      .about(NODE_IDENTITY, type)
      .filter((view) => !view.record.pinned && !selectsAll(view.record.spec.query) && !cache.reflectorOf(view));
    if (narrow.length <= MAX_NARROW_VIEWS) return;
    narrow.sort((a, b) => b.record.usedAt - a.record.usedAt);
    await Promise.all(narrow.slice(MAX_NARROW_VIEWS).map((view) => cache.drop(view)));
  }

  private async nodeMay(query: Query, mayAsk: boolean, timeoutMs: number): Promise<boolean> {
    const { nodeRights } = this.options;
    const may = async (verb: string): Promise<boolean> => {
      const attributes = attributesOf(verb, query);
      const had = await nodeRights.had(THE_NODE, attributes);
      // A running watch is fresher proof than a review.
      return !mayAsk || (had && this.isLive(query)) ? had : nodeRights.has(THE_NODE, attributes, timeoutMs);
    };
    return (await Promise.all([may("list"), may("watch")])).every(Boolean);
  }

  private holds(identity: string, type: ResourceType): boolean {
    return this.options.cache.catalog.about(identity, type).length > 0;
  }

  private isLive(type: ResourceType): boolean {
    const { cache } = this.options;
    const views = cache.catalog.about(NODE_IDENTITY, type);
    return views.some((view) => selectsAll(view.record.spec.query) && cache.reflectorOf(view)?.state.kind === "live");
  }
}

const THE_NODE = nodePrincipal("edgehub");

/** Kubelet's views are never evicted, so no caller may pass for it. No User-Agent gives a name with a colon. */
function ownerFor({ client }: Principal): Principal {
  const owner = nodePrincipal(client);
  return isKubelet(owner) ? nodePrincipal(`caller:${client}`) : owner;
}

/** As the API server would put the request to its authorizer. */
function attributesOf(verb: string, query: Query): Attributes {
  const { group, version, resource, namespace } = query;
  return { verb, group, version, resource, namespace, name: nameIn(query) ?? "" };
}
