import { Emitter, type Problems, type Unsubscribe } from "../base/index.js";
import { codecFor, keyOf, type Query, queryForName, type RawObject } from "../kube/index.js";
import type { Facts, Need, Scope } from "./filter.js";
import type { Followed, OnDemandInformer } from "./follower.js";
import { scopeOf } from "./rules/service-topology.js";

const POOL_LABEL = "apps.openyurt.io/nodepool";
const SERVICES: Query = { group: "", version: "v1", resource: "services", namespace: "", labels: [], fields: [] };
const NODES: Query = { ...SERVICES, resource: "nodes" };
/** Outlasts a client's restart, and the pause of one that polls. */
const LINGER_MS = 5 * 60_000;

export interface TopologyCacheOptions {
  nodeName: string;
  /** Empty to go by the Node's label. */
  givenPool: string;
  services: OnDemandInformer;
  ownNode: OnDemandInformer;
  members: OnDemandInformer;
  problems: Problems;
}

/** The node's pool, its members and the Services' topologies, each followed only while it is needed. */
export class TopologyCache {
  readonly changed = new Emitter();
  pool: Facts["pool"];
  topology: Facts["topology"];
  private readonly demand: Record<Need, { holders: number; lingering?: NodeJS.Timeout | undefined }> = {
    pool: { holders: 0 },
    topology: { holders: 0 },
  };
  /** Every Service, with or without a scope. */
  private scopes = new Map<string, Scope | undefined>();
  private readonly parsed = new WeakMap<RawObject, Scope | undefined>();

  constructor(private readonly options: TopologyCacheOptions) {
    for (const follower of this.followersFor("topology")) follower.changed.add(() => this.update());
    this.update();
  }

  /** Follows what `need` takes, until a while after the returned function is called. */
  hold(need: Need): Unsubscribe {
    const demand = this.demand[need];
    const wasWanted = this.isWanted(need);
    demand.holders++;
    if (!wasWanted) this.update();
    return () => {
      demand.holders--;
      clearTimeout(demand.lingering);
      demand.lingering = setTimeout(() => {
        demand.lingering = undefined;
        this.update();
      }, LINGER_MS).unref();
    };
  }

  isLoading(need: Need): boolean {
    return this.followersFor(need).some((follower) => follower.isLoading);
  }

  async caughtUp(need: Need, signal: AbortSignal): Promise<void> {
    for (const follower of this.followersFor(need)) await follower.caughtUp(signal);
  }

  private followersFor(need: Need): OnDemandInformer[] {
    const { services, ownNode, members } = this.options;
    return need === "pool" ? [ownNode] : [services, ownNode, members];
  }

  private isWanted(need: Need): boolean {
    return this.demand[need].holders > 0 || this.demand[need].lingering !== undefined;
  }

  private update(): void {
    const { nodeName, givenPool, services, ownNode, members } = this.options;
    services.want(this.isWanted("topology") ? SERVICES : undefined);
    const scopes = this.scopesIn(services.known);
    const usesPool = [...scopes.values()].includes("pool");

    const readsLabel = !givenPool && (usesPool || this.isWanted("pool"));
    ownNode.want(readsLabel ? queryForName(NODES, "", nodeName) : undefined);
    this.pool = givenPool || (ownNode.known && poolOf(ownNode.known));
    const labels: Query["labels"] = [{ key: POOL_LABEL, operator: "in", values: [this.pool ?? ""] }];
    members.want(usesPool && this.pool ? { ...NODES, labels } : undefined);

    const awaitsMembers = usesPool && (ownNode.isLoading || members.isLoading);
    // A Service in use keeps its endpoints until the members are known. A new one starts with this node's alone.
    if (awaitsMembers) for (const [key, old] of this.scopes) if (scopes.get(key) === "pool") scopes.set(key, old);
    const names = awaitsMembers ? this.topology?.members : members.known?.items.map(({ name }) => name);
    this.scopes = scopes;
    this.topology = services.known && {
      scopes: Object.fromEntries([...scopes].filter((entry): entry is [string, Scope] => entry[1] !== undefined)),
      members: [...new Set([nodeName, ...(names ?? [])])],
    };
    this.report(usesPool && !awaitsMembers && this.pool !== "");
    this.changed.emit();
  }

  private scopesIn(services: Followed | undefined): Map<string, Scope | undefined> {
    const scopes = new Map<string, Scope | undefined>();
    if (!services) return scopes;
    for (const service of services.items) {
      if (!this.parsed.has(service)) this.parsed.set(service, scopeOf(service, services.representation));
      scopes.set(keyOf(service), this.parsed.get(service));
    }
    return scopes;
  }

  private report(needsMembers: boolean): void {
    const { members, problems } = this.options;
    const isRefused = members.refusal?.status === 403;
    if (needsMembers && (isRefused || !members.known)) {
      const cause = isRefused ? "the node may not list its pool's Nodes" : "the pool's Nodes could not be read";
      const persisted = members.known ? "the endpoints of the last known members" : "only this node's endpoints";
      const message = `${cause}, so Services with pool topology keep ${persisted}`;
      const hint = isRefused ? "apply deploy/hub-rbac.yaml" : "restore the link to the cloud";
      problems.report({ code: "pool-members-unknown", message, hint });
    } else problems.clear("pool-members-unknown");
  }
}

function poolOf({ items: [node], representation }: Followed): string {
  return (node && codecFor(representation).metadata(node).labels.get(POOL_LABEL)) ?? "";
}
