import { readFile } from "node:fs/promises";
import { Emitter, type Task } from "../base/index.js";
import { coordinator, type PoolApi } from "../coordinator/index.js";
import type { Feature, Hub, TransformerFactory } from "../proxy/index.js";
import { PersistedValue, type RecordTable } from "../storage/index.js";
import { CachedObjects } from "./cached-objects.js";
import { type Overlaid, OverlayController } from "./controller.js";
import type { overlayFlags } from "./flags.js";
import { KubeletReports } from "./kubelet-reports.js";
import { Overlay } from "./overlay.js";
import { OwnPodStates } from "./own-pod-states.js";
import { PeerPodStates, type Peers, type SavedPeers } from "./peer-pod-states.js";
import { MAX_PODS_OF_A_NODE, type PodEndpointState } from "./pod-endpoint-state.js";
import { OverlayTransformer } from "./transformer.js";

const MEBIBYTE = 1024 * 1024;
const TABLE_BOUNDS = {
  /** One record for each pod. */
  pods: { entries: MAX_PODS_OF_A_NODE, bytes: MEBIBYTE },
  /** The boot's ID, the peers' facts, and the objects that were handed out altered. */
  rest: { entries: 3, bytes: 8 * MEBIBYTE },
};
/** These records are rewritten whole, and change in bursts while pods start. Flash wears out. */
const BETWEEN_WRITES_MS = 2_000;
const BOOT_ID_FILE = "/proc/sys/kernel/random/boot_id";

export async function create(hub: Hub<typeof overlayFlags>): Promise<Feature> {
  const { settings, nodeName, cloud, cache, ephemeralCache, storage } = hub;
  const site = hub.use(coordinator);
  const tasks: Record<string, Task> = {};
  const table = storage.table("overlay-v1", "essential", TABLE_BOUNDS.rest);
  const podTable = storage.table("overlay-pods-v1", "essential", TABLE_BOUNDS.pods);
  const persisted = <Value>(key: string): PersistedValue<Value> => {
    const value = new PersistedValue<Value>(table, key, BETWEEN_WRITES_MS);
    tasks[`overlay: ${key}`] = (signal) => value.run(signal);
    return value;
  };
  const peers = site && peersIn(site);
  const altered = persisted<string[]>("altered");

  if (!settings["enable-service-overlay"] || !cache.keeps) {
    peers?.publish([]);
    // Clients may still hold what it showed them before it was turned off.
    const transformer = new OverlayTransformer({ overlay: new Overlay(nodeName), announced: new Emitter() }, altered);
    await transformer.load();
    const transformers: TransformerFactory[] = transformer.remembersAny
      ? [(request) => transformer.transformerFor(request)]
      : [];
    await Promise.all([table.clear(), podTable.clear()]);
    return { transformers, tasks, status: describe(hub, false, () => []) };
  }

  const cached = new CachedObjects(nodeName, cache, ephemeralCache);
  const own = new OwnPodStates(podTable);
  const reports = new KubeletReports(nodeName, cached, own);
  const pool = peers && { peers, facts: new PeerPodStates(peers, persisted<SavedPeers>("peers")) };
  const controller = new OverlayController({ nodeName, cloud, cached, reports, own, pool, altered });
  await controller.transformer.load();
  await onceEachBoot(table, (hasBooted) => controller.load(hasBooted));
  for (const { catalog } of [cache, ephemeralCache])
    catalog.changed.add(({ record }) => controller.noteCacheChange(record.spec.query));
  return {
    middleware: [reports.middleware],
    transformers: [
      (request, principal) =>
        reports.transformerFor(request, principal) ?? controller.transformer.transformerFor(request),
    ],
    status: describe(hub, true, () => controller.overlaid),
    tasks: {
      ...tasks,
      overlay: (signal) => controller.run(signal),
      "overlay: watches": (signal) => controller.announcer.run(signal),
    },
  };
}

/** Tells `start` whether the machine has booted since the hub last ran. Only Linux says. */
async function onceEachBoot(table: RecordTable, start: (hasBooted: boolean) => Promise<void>): Promise<void> {
  const boot = await readFile(BOOT_ID_FILE).catch(() => undefined);
  const last = (await table.get("boot"))?.value;
  await start(boot !== undefined && last !== undefined && !boot.equals(last));
  if (boot) await table.put("boot", boot);
}

function peersIn(site: PoolApi): Peers {
  const { pool } = site;
  const records = site.records<PodEndpointState[]>("overlay-v1");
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
