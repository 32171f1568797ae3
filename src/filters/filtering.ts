import { Announcer, type Emitter, type Unsubscribe } from "../base/index.js";
import type { Principal } from "../cache/index.js";
import { failure, type ResourceRequest, StatusError } from "../kube/index.js";
import type { Transformer } from "../proxy/index.js";
import type { Facts, Filter, Need } from "./filter.js";
import { type FilterScope, filterScopeOf, filtersFor, needsOf, show, suffices } from "./filter-scope.js";
import type { Handouts } from "./handouts.js";
import type { LiveSettings } from "./live-settings.js";
import type { TopologyCache } from "./topology-cache.js";
import { type FactSource, WatchTransformer } from "./watch-transformer.js";

/** How long a request waits for facts: for old ones from disk to be brought up to date, and for any at all. */
const WAIT_MS = { catchingUp: 2_000, loading: 8_000 };

export interface FilteringOptions {
  nodeName: string;
  enabled: readonly Filter[];
  podPort: { address(): Facts["hub"]; readonly changed: Emitter };
  settings: LiveSettings;
  topologyCache: TopologyCache;
  handouts: Handouts;
}

/** Gathers the facts, and gives each request the lens that applies its filters. */
export class Filtering implements FactSource {
  facts: Facts;
  private readonly announcer = new Announcer();
  readonly announced = this.announcer.announced;

  constructor(private readonly options: FilteringOptions) {
    this.facts = this.gather();
    for (const { changed } of [options.podPort, options.settings, options.topologyCache])
      changed.add(() => this.update());
  }

  hold(need: Need): Unsubscribe {
    return this.options.topologyCache.hold(need);
  }

  transformerFor(request: ResourceRequest, principal: Principal): Promise<Transformer | undefined> | undefined {
    const filterScope = filterScopeOf(request, principal);
    return filterScope.candidates.length > 0 ? this.transformerOf(filterScope, request) : undefined;
  }

  run(signal: AbortSignal): Promise<void> {
    return this.announcer.run(signal);
  }

  private async transformerOf(filterScope: FilterScope, request: ResourceRequest): Promise<Transformer | undefined> {
    const { enabled, settings, handouts } = this.options;
    if (filterScope.candidates.some((filter) => enabled.includes(filter))) await settings.ready();
    await this.learn(filterScope);
    const { facts } = this;
    handouts.noteUse(facts);
    if (request.verb === "list") handouts.leave(filterScope.reader, [facts]);
    // Every watch gets one, since the settings may come to name its client.
    if (request.verb === "watch") return new WatchTransformer(filterScope, facts, this, handouts);
    if (filtersFor(filterScope, facts).length === 0) return undefined;
    return { apply: (item, representation) => show(filterScope, facts, item, representation) };
  }

  private async learn(filterScope: FilterScope): Promise<void> {
    const { topologyCache } = this.options;
    const needs = needsOf(filterScope, this.facts);
    for (const need of needs) {
      const release = this.hold(need);
      const [catchingUp, loading] = [AbortSignal.timeout(WAIT_MS.catchingUp), AbortSignal.timeout(WAIT_MS.loading)];
      do {
        while (topologyCache.isLoading(need) && !loading.aborted) await topologyCache.changed.next(loading);
        await topologyCache.caughtUp(need, catchingUp);
      } while (topologyCache.isLoading(need) && !loading.aborted);
      release();
    }
    if (suffices(filterScope, this.facts) && !needs.some((need) => topologyCache.isLoading(need))) return;
    const missing = filterScope.resource === "services" ? "this node's pool" : "the Services' topology";
    throw new StatusError(
      failure(503, `Edge Hub does not know ${missing} yet, which ${filterScope.client}'s filters need`),
    );
  }

  private update(): void {
    const facts = this.gather();
    if (JSON.stringify(facts) === JSON.stringify(this.facts)) return;
    this.facts = facts;
    this.announcer.note();
  }

  private gather(): Facts {
    const { nodeName, enabled, podPort, settings, topologyCache } = this.options;
    const clients = enabled.map(({ name, clients }) => [name, [...clients, ...(settings.added[name] ?? [])]]);
    const { pool, topology } = topologyCache;
    return { nodeName, clients: Object.fromEntries(clients), hub: podPort.address(), pool, topology };
  }
}
