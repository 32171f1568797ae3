import type { Site } from "../lab/index.js";
import type { Random } from "./random.js";

export interface Scene {
  /** The site that the fault strikes. */
  site: Site;
  random: Random;
  /** Makes random changes, reads and writes, and starts an informer. */
  meanwhile(): Promise<void>;
  /** Makes the cloud forget its history. */
  compact(): Promise<void>;
  /** Runs `outage`, during which the API server stops or restarts, and nothing is changed. */
  interruptCloud(outage: () => Promise<void>): Promise<void>;
  /** Demands that every watcher catches up over the link as it is now, within a bounded number of bytes. */
  converge(): Promise<void>;
  /** Cuts the link, may restart the hub, demands all that kubelet has read, and restores the link. */
  checkOffline(): Promise<void>;
}

/** Each fault mends what it broke, and does not wait for the hub to notice. */
export type Faults = Record<string, (scene: Scene) => Promise<void>>;

export const FAULTS: Faults = {
  async cut({ site, meanwhile }) {
    await site.link.cut();
    await meanwhile();
    await site.link.restore();
  },
  async "black hole"({ site, meanwhile }) {
    await site.link.blackHole();
    await meanwhile();
    await site.link.restoreNewConnectionsOnly();
  },
  async "kill under load"({ site, meanwhile }) {
    await Promise.all([meanwhile(), site.hub.restart()]);
  },
  async "kill during a cut"({ site, meanwhile }) {
    await site.link.cut();
    await meanwhile();
    await site.hub.restart();
    await meanwhile();
    await site.link.restore();
  },
  async "link back while the hub is down"({ site, meanwhile }) {
    await site.link.cut();
    await meanwhile();
    await site.hub.kill();
    await site.link.restore();
    await site.hub.restart();
  },
  async "compaction during a cut"({ site, meanwhile, compact }) {
    await site.link.cut();
    await meanwhile();
    await compact();
    await site.link.restore();
  },
};

/** For the long run alone, as each compaction restarts the API server. */
export const SLOW_FAULTS: Faults = {
  "compaction with the link up": ({ compact }) => compact(),
  async "compaction while the hub is down"({ site, meanwhile, compact }) {
    await site.hub.kill();
    await meanwhile();
    await compact();
    await site.hub.restart();
  },
};
