import { readFile } from "node:fs/promises";
import { Listeners } from "../base/listeners.js";
import type { Shelf } from "../cache/shelf.js";
import { Kept } from "../filters/kept.js";
import { type Fact, MOST_FACTS_OF_A_NODE } from "../filters/overlay/fact.js";
import { Holdings } from "../filters/overlay/holdings.js";
import { KubeletReports } from "../filters/overlay/kubelet-reports.js";
import { Overlay } from "../filters/overlay/overlay.js";
import { type Overlaid, Overlaying } from "../filters/overlay/overlaying.js";
import { OwnFacts } from "../filters/overlay/own-facts.js";
import { PeerFacts, type Peers, type SavedPeers } from "../filters/overlay/peer-facts.js";
import { Showing } from "../filters/overlay/showing.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { overlayFlags } from "./hub-flags.js";
import type { WiredPool } from "./wire-pool.js";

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

/** Before the filters, whose lenses must see what this one has changed. */
export async function wireOverlay(
  hub: Hub,
  settings: Settings<typeof overlayFlags>,
  site: WiredPool | undefined,
): Promise<void> {
  const { nodeName, runtime, cloud, cache, passing, storage } = hub;
  const shelf = storage.shelf("overlay-v1", "essential", SHELF_BOUNDS.rest);
  const podShelf = storage.shelf("overlay-pods-v1", "essential", SHELF_BOUNDS.pods);
  const kept = <Value>(key: string): Kept<Value> => {
    const value = new Kept<Value>(shelf, key, BETWEEN_WRITES_MS);
    runtime.start("overlay", (signal) => value.run(signal));
    return value;
  };
  const peers = site && peersIn(site);
  const altered = kept<string[]>("altered");

  if (!settings["enable-service-overlay"] || !cache.keeps) {
    describe(hub, false, () => []);
    peers?.publish([]);
    // Clients may still hold what it showed them before it was turned off.
    const showing = new Showing({ overlay: new Overlay(nodeName), announced: new Listeners() }, altered);
    await showing.load();
    if (showing.remembersAny) hub.lenses.push((request) => showing.lensFor(request));
    await Promise.all([shelf.clear(), podShelf.clear()]);
    return;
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
  runtime.start("overlay", (signal) => overlaying.run(signal));
  runtime.start("overlay", (signal) => overlaying.announcer.run(signal));
  hub.hooks.push(reports);
  hub.lenses.push((request, asker) => reports.lensFor(request, asker) ?? overlaying.showing.lensFor(request));
  describe(hub, true, () => overlaying.overlaid);
}

/** Tells `start` whether the machine has booted since the hub last ran. Only Linux says. */
async function onceEachBoot(shelf: Shelf, start: (hasBooted: boolean) => Promise<void>): Promise<void> {
  const boot = await readFile(BOOT_ID_FILE).catch(() => undefined);
  const last = (await shelf.get("boot"))?.value;
  await start(boot !== undefined && last !== undefined && !boot.equals(last));
  if (boot) await shelf.put("boot", boot);
}

function peersIn(site: WiredPool): Peers {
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

function describe({ nodeName, status, metrics }: Hub, enabled: boolean, overlaid: () => Overlaid[]): void {
  status.set("overlay", () => ({ enabled, pods: overlaid() }));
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
}
