import { type Listeners, type Unsubscribe, Announcer } from "../base/index.js";
import type { Asker } from "../cache/index.js";
import type { Lens } from "../proxy/index.js";
import { type ResourceRequest, failure, StatusError } from "../kube/index.js";
import { type Audience, audienceOf, filtersFor, needsOf, show, suffices } from "./filter-scope.js";
import type { Facts, Filter, Need } from "./filter.js";
import type { Handouts } from "./handouts.js";
import type { LiveSettings } from "./live-settings.js";
import type { Surroundings } from "./topology-cache.js";
import { type FactSource, WatchLens } from "./watch-transformer.js";

/** How long a request waits for facts: for old ones from disk to be brought up to date, and for any at all. */
const WAIT_MS = { catchingUp: 2_000, loading: 8_000 };

export interface FilteringParts {
  nodeName: string;
  enabled: readonly Filter[];
  podPort: { address(): Facts["hub"]; readonly changed: Listeners };
  settings: LiveSettings;
  surroundings: Surroundings;
  handouts: Handouts;
}

/** Gathers the facts, and gives each request the lens that applies its filters. */
export class Filtering implements FactSource {
  facts: Facts;
  private readonly announcer = new Announcer();
  readonly announced = this.announcer.announced;

  constructor(private readonly parts: FilteringParts) {
    this.facts = this.gather();
    for (const { changed } of [parts.podPort, parts.settings, parts.surroundings]) changed.add(() => this.update());
  }

  hold(need: Need): Unsubscribe {
    return this.parts.surroundings.hold(need);
  }

  lensFor(request: ResourceRequest, asker: Asker): Promise<Lens | undefined> | undefined {
    const audience = audienceOf(request, asker);
    return audience.candidates.length > 0 ? this.lensOf(audience, request) : undefined;
  }

  run(signal: AbortSignal): Promise<void> {
    return this.announcer.run(signal);
  }

  private async lensOf(audience: Audience, request: ResourceRequest): Promise<Lens | undefined> {
    const { enabled, settings, handouts } = this.parts;
    if (audience.candidates.some((filter) => enabled.includes(filter))) await settings.ready();
    await this.learn(audience);
    const { facts } = this;
    handouts.noteUse(facts);
    if (request.verb === "list") handouts.leave(audience.reader, [facts]);
    // Every watch gets one, since the settings may come to name its client.
    if (request.verb === "watch") return new WatchLens(audience, facts, this, handouts);
    if (filtersFor(audience, facts).length === 0) return undefined;
    return { apply: (item, form) => show(audience, facts, item, form) };
  }

  private async learn(audience: Audience): Promise<void> {
    const { surroundings } = this.parts;
    const needs = needsOf(audience, this.facts);
    for (const need of needs) {
      const release = this.hold(need);
      const [catchingUp, loading] = [AbortSignal.timeout(WAIT_MS.catchingUp), AbortSignal.timeout(WAIT_MS.loading)];
      do {
        while (surroundings.isLoading(need) && !loading.aborted) await surroundings.changed.next(loading);
        await surroundings.caughtUp(need, catchingUp);
      } while (surroundings.isLoading(need) && !loading.aborted);
      release();
    }
    if (suffices(audience, this.facts) && !needs.some((need) => surroundings.isLoading(need))) return;
    const missing = audience.resource === "services" ? "this node's pool" : "the Services' topology";
    throw new StatusError(
      failure(503, `Edge Hub does not know ${missing} yet, which ${audience.client}'s filters need`),
    );
  }

  private update(): void {
    const facts = this.gather();
    if (JSON.stringify(facts) === JSON.stringify(this.facts)) return;
    this.facts = facts;
    this.announcer.note();
  }

  private gather(): Facts {
    const { nodeName, enabled, podPort, settings, surroundings } = this.parts;
    const clients = enabled.map(({ name, clients }) => [name, [...clients, ...(settings.added[name] ?? [])]]);
    const { pool, topology } = surroundings;
    return { nodeName, clients: Object.fromEntries(clients), hub: podPort.address(), pool, topology };
  }
}
