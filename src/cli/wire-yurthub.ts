/** All that lets the hub stand in for YurtHub. See docs/yurthub.md. */
import { join } from "node:path";
import { NODE_IDENTITY } from "../cache/asker.js";
import type { View } from "../cache/view.js";
import { PeerUsers } from "../identity/peer-user.js";
import { plainPortGuard } from "../identity/plain-port.js";
import { reachableAt } from "../identity/pod-network/addresses.js";
import type { Route } from "../proxy/management.js";
import type { Around } from "../proxy/pipeline.js";
import { IMPORT_BOUNDS, Imported } from "../yurthub/imported.js";
import { LastResort } from "../yurthub/last-resort.js";
import { addYurtHubMetrics, type MetricSources } from "../yurthub/metric-names.js";
import { NodeApi } from "../yurthub/node-api.js";
import { requestImagePull, upgradePod } from "../yurthub/ota.js";
import { listPods } from "../yurthub/pod-list.js";
import { replaceImport } from "../yurthub/replacement.js";
import { MARK_FILE, takeOver } from "../yurthub/take-over.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { identityFlags, yurtHubFlags } from "./hub-flags.js";

type YurtHubSettings = Settings<typeof coreFlags & typeof identityFlags & typeof yurtHubFlags>;

const IN_USE = "yurthub-import-in-use";
const INCOMPLETE = "yurthub-import-incomplete";
const OTA_POD = "/openyurt.io/v1/namespaces/{namespace}/pods/{name}";

/** It must run before anything reads the cache. The result goes around each request. */
export async function wireYurtHub(
  hub: Hub,
  settings: YurtHubSettings,
  { ignored, ...sources }: Pick<MetricSources, "link" | "pool"> & { ignored: Map<string, string> },
): Promise<Around> {
  if (ignored.size > 0) {
    const flags = Object.fromEntries(ignored);
    hub.runtime.start("YurtHub's flags", async () => hub.runtime.log.warn({ flags }, "ignoring flags of YurtHub's"));
  }
  // YurtHub's operators send this for a stack dump. Unheard, it would open Node's debugger to every local user.
  process.on("SIGUSR1", () => hub.runtime.log.info({}, "SIGUSR1 does nothing; see edgehub status"));
  addRoutes(hub, settings);
  const count = addYurtHubMetrics(hub.metrics, { ...sources, failedKeys: hub.storage.failedKeys });
  const lastResort = hub.cache.keeps ? await wireImport(hub, settings) : undefined;
  return (exchange, next) => {
    count(exchange);
    return lastResort ? lastResort.answer(exchange, next) : next();
  };
}

async function wireImport(hub: Hub, settings: YurtHubSettings): Promise<LastResort | undefined> {
  const { nodeName, runtime, cache, cloud, exclusions, lenses } = hub;
  const { catalog } = cache;
  const imported = new Imported(hub.storage.shelf("yurthub-v1", "essential", IMPORT_BOUNDS));
  hub.metrics.gauge(
    "edgehub_imported_entries",
    "Lists and objects from YurtHub's cache that the cloud has yet to replace.",
    () => imported.size,
  );
  const hadYurtHub = await takeOver({
    nodeName,
    cachePath: settings["disk-cache-path"],
    rootDir: settings["root-dir"],
    kubeletRoot: settings["kubelet-root-dir"],
    imported,
    catalog,
    knowsOwn: hub.storage.stores.essential.readable,
    tokens: hub.tokens.shelf,
    isExcluded: (type, subresource) =>
      exclusions.hasClient({ client: "kubelet" }) || exclusions.hasResource(type, subresource),
    log: runtime.log,
  });
  if (!hadYurtHub) return undefined;

  const supersede = ({ record: { spec } }: View): void => {
    if (spec.identity === NODE_IDENTITY) void imported.retireWithin(spec.query);
  };
  const { summary } = imported;
  if (summary) {
    catalog.all().forEach(supersede);
    const unsubscribe = catalog.changed.add(supersede);
    hub.status.set("import", () => ({ entries: imported.size, asOf: new Date(summary.asOf), gaps: summary.gaps }));
    runtime.problems.report({
      code: IN_USE,
      message: "kubelet is answered from YurtHub's cache, and pods such as kube-proxy get nothing until the link is up",
      cure: "avoid a reboot until the cloud has been reached once",
      waiting: true,
    });
    if (summary.gaps.length > 0) {
      runtime.problems.report({
        code: INCOMPLETE,
        message: `YurtHub's cache lacks what a reboot may need: ${summary.gaps.join("; ")}`,
        cure: `do not reboot before the cloud is back; or mend it, delete ${join(settings["root-dir"], MARK_FILE)} and restart the hub`,
      });
    }
    runtime.start("import", async (signal) => {
      await replaceImport({ nodeName, imported, cache, cloud }, signal);
      if (signal.aborted) return;
      unsubscribe();
      hub.status.delete("import");
      for (const code of [IN_USE, INCOMPLETE]) runtime.problems.clear(code);
      runtime.log.info({}, "the cloud has replaced all that was imported");
    });
  }
  const lastResort = new LastResort({ nodeName, imported, cloud, lenses, cache });
  runtime.beforeStop(async () => lastResort.endWatches());
  return lastResort;
}

function addRoutes({ nodeName, routes }: Hub, settings: YurtHubSettings): void {
  const guard = plainPortGuard(new PeerUsers(), [0, process.geteuid?.() ?? 0, ...settings["proxy-allowed-users"]]);
  const asNode = (path: string, route: Route): void =>
    void routes.set(path, (message, params) => guard(message).then(() => route(message, params)));
  const api = new NodeApi({ host: reachableAt(settings["bind-proxy-address"]), port: settings["proxy-port"] });
  const backupDir = join(settings["root-dir"], "manifest-backups");
  const ota = { nodeName, api, manifestDir: settings["pod-manifest-path"], backupDir };
  asNode("GET /pods", () => listPods(api, nodeName));
  asNode(`POST ${OTA_POD}/upgrade`, (_, [namespace = "", name = ""]) => upgradePod(ota, namespace, name));
  asNode(`POST ${OTA_POD}/imagepull`, (_, [namespace = "", name = ""]) => requestImagePull(ota, namespace, name));
}
