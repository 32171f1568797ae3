/** Chooses the store that this hub's site Leases belong in, and runs it. */
import { setMaxListeners } from "node:events";
import { join } from "node:path";
import { messageOf } from "../../base/index.js";
import { loadEtcdHelpers, type Site, type SitePool } from "../../coordinator/index.js";
import type { Hub } from "../../proxy/index.js";
import type { Backend } from "./backend.js";
import type { Durations } from "./durations.js";
import type { Home } from "./guarded-store.js";
import type { Versions } from "./versions.js";

export const OWN_STORE = "node";

/** The name of a pool's store that all of its hubs agree on. */
export function sharedHomeOf({ name, generation }: SitePool): string {
  return JSON.stringify([name, generation]);
}

/** A pool's member never uses its own store. Other flags may name another etcd, so they make another home. */
export function homeOf({ pool }: Site, isSingleNodeSite: boolean): string | undefined {
  if (!pool) return isSingleNodeSite ? OWN_STORE : undefined;
  if (pool.members) return pool.generation ? sharedHomeOf(pool) : undefined;
  return JSON.stringify([pool.keyRoot, ...pool.endpoints.map(({ origin }) => origin).sort()]);
}

export interface PlaceOptions {
  hub: Hub;
  site: Site;
  durations: Durations;
  versions: Versions;
  isWanted(key: string): boolean;
}

/** Runs at most one home's store. */
export class Place {
  home: Home | undefined;
  private id: string | undefined;
  private leaving = new AbortController();

  constructor(private readonly options: PlaceOptions) {}

  moveTo(id: string | undefined): void {
    if (id === this.id) return;
    this.leaving.abort();
    [this.id, this.home, this.leaving] = [id, undefined, new AbortController()];
    const left = this.leaving.signal;
    setMaxListeners(0, left);
    if (!id) return;
    const run = async (): Promise<void> => {
      const backend = await (id === OWN_STORE ? this.ownStore() : this.etcdStore(left));
      if (left.aborted) return;
      this.home = { backend, left };
      await backend.run(left);
    };
    run().catch((error) => {
      this.options.hub.log.error({ cause: messageOf(error) }, "the store of the site Leases has failed");
      if (!left.aborted) this.moveTo(undefined);
    });
  }

  private async ownStore(): Promise<Backend> {
    const { OwnStore } = await import("./own-store.js");
    const { settings, log } = this.options.hub;
    return new OwnStore({ ...this.options, path: join(settings["root-dir"], "site-leases-store.json"), log });
  }

  private async etcdStore(left: AbortSignal): Promise<Backend> {
    const { site, hub } = this.options;
    let latest = site.pool as SitePool;
    const pool = (): SitePool => {
      if (!left.aborted && site.pool) latest = site.pool;
      return latest;
    };
    const [{ EtcdStore }, helpers] = await Promise.all([import("./etcd-store.js"), loadEtcdHelpers()]);
    return new EtcdStore({ ...this.options, node: hub.nodeName, pool, helpers });
  }
}
