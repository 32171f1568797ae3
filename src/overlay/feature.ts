import { readFile } from "node:fs/promises";
import { Listeners, type Task } from "../base/index.js";
import type { LensChooser, Feature, Hub } from "../proxy/index.js";
import { type Shelf, Kept } from "../storage/index.js";
import { type PoolApi, coordinator } from "../coordinator/index.js";
import { type Fact, MOST_FACTS_OF_A_NODE } from "./pod-endpoint-state.js";
import type { overlayFlags } from "./flags.js";
import { Holdings } from "./cached-objects.js";
import { KubeletReports } from "./kubelet-reports.js";
import { Overlay } from "./overlay.js";
import { type Overlaid, Overlaying } from "./controller.js";
import { OwnFacts } from "./own-pod-states.js";
import { PeerFacts, type Peers, type SavedPeers } from "./peer-pod-states.js";
import { Showing } from "./transformer.js";

const MEBIBYTE = 1024 * 1024;
const SHELF_BOUNDS = {
  /** One record for each pod. */
  pods: { entries: MOST_FACTS_OF_A_NODE, bytes: MEBIBYTE },
  /** The boot's ID, the peers' facts, and the objects that were handed out altered. */
  rest: { entries: 3, bytes: 8 * MEBIBYTE },
};
/** These records are rewritten whole, and change in bursts while pods start. Flash wears out. */
const BETWEEN_WRITES_MS = 2_000;
const BOOT_ID_FILE = "/proc/sys/kernel/random/boot_id";

export async function create(hub: Hub<typeof overlayFlags>): Promise<Feature> {
  const { settings, nodeName, cloud, cache, passing, storage } = hub;
  const site = hub.use(coordinator);
  const tasks: Record<string, Task> = {};
  const shelf = storage.shelf("overlay-v1", "essential", SHELF_BOUNDS.rest);
  const podShelf = storage.shelf("overlay-pods-v1", "essential", SHELF_BOUNDS.pods);
  const kept = <Value>(key: string): Kept<Value> => {
    const value = new Kept<Value>(shelf, key, BETWEEN_WRITES_MS);
    tasks[`overlay: ${key}`] = (signal) => value.run(signal);
    return value;
  };
  const peers = site && peersIn(site);
  const altered = kept<string[]>("altered");

  if (!settings["enable-service-overlay"] || !cache.keeps) {
    peers?.publish([]);
    // Clients may still hold what it showed them before it was turned off.
    const showing = new Showing({ overlay: new Overlay(nodeName), announced: new Listeners() }, altered);
    await showing.load();
    const transformers: LensChooser[] = showing.remembersAny ? [(request) => showing.lensFor(request)] : [];
    await Promise.all([shelf.clear(), podShelf.clear()]);
    return { transformers, tasks, status: describe(hub, false, () => []) };
  }

  const holdings = new Holdings(nodeName, cache, passing);
  const own = new OwnFacts(podShelf);
  const reports = new KubeletReports(nodeName, holdings, own);
  const pool = peers && { peers, facts: new PeerFacts(peers, kept<SavedPeers>("peers")) };
  const overlaying = new Overlaying({ nodeName, cloud, holdings, reports, own, pool, altered });
  await overlaying.showing.load();
  await onceEachBoot(shelf, (hasBooted) => overlaying.load(hasBooted));
  for (const { catalog } of [cache, passing])
    catalog.changed.add(({ record }) => overlaying.noteCacheChange(record.spec.query));
  return {
    middleware: [reports.middleware],
    transformers: [(request, asker) => reports.lensFor(request, asker) ?? overlaying.showing.lensFor(request)],
    status: describe(hub, true, () => overlaying.overlaid),
    tasks: {
      ...tasks,
      overlay: (signal) => overlaying.run(signal),
      "overlay: watches": (signal) => overlaying.announcer.run(signal),
    },
  };
}

/** Tells `start` whether the machine has booted since the hub last ran. Only Linux says. */
async function onceEachBoot(shelf: Shelf, start: (hasBooted: boolean) => Promise<void>): Promise<void> {
  const boot = await readFile(BOOT_ID_FILE).catch(() => undefined);
  const last = (await shelf.get("boot"))?.value;
  await start(boot !== undefined && last !== undefined && !boot.equals(last));
  if (boot) await shelf.put("boot", boot);
}

function peersIn(site: PoolApi): Peers {
  const { pool } = site;
  const records = site.records<Fact[]>("overlay-v1");
  return {
    // What does not fit is the oldest, and so the likeliest to have been handed over.
    publish(facts) {
      for (let rest = facts; !records.publish(rest); ) rest = rest.slice(Math.ceil(rest.length / 4));
    },
    records: () => records.others(),
    isPresent: (node) => pool.role !== "pending" && pool.hasMember(node),
    hasLeader: () => pool.role !== "pending" && pool.leader !== undefined,
    onChange(listener) {
      for (const { changed } of [records, pool]) changed.add(listener);
    },
  };
}

/** Registers the metric, and returns the status section. */
function describe({ nodeName, metrics }: Hub, enabled: boolean, overlaid: () => Overlaid[]): Feature["status"] {
  metrics.gauge(
    "edgehub_overlaid_pods",
    "Pods whose endpoints are served otherwise than the cloud last had them, on this node or elsewhere in its pool.",
    () => {
      const pods = overlaid();
      const own = pods.filter(({ node }) => node === nodeName).length;
      return [
        [{ origin: "node" }, own],
        [{ origin: "pool" }, pods.length - own],
      ];
    },
    ["origin"],
  );
  return { overlay: () => ({ enabled, pods: overlaid() }) };
}
