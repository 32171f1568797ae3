import type { Settings, Task } from "../base/index.js";
import type { Representation } from "../kube/index.js";
import { podNetwork } from "../pod-network/index.js";
import type { coreFlags, Feature, Hub } from "../proxy/index.js";
import { PersistedValue } from "../storage/index.js";
import { FILTERS } from "./all-filters.js";
import type { FilterInputs } from "./filter.js";
import { FilterManager } from "./filter-manager.js";
import type { filterFlags } from "./flags.js";
import { InputHistory } from "./input-history.js";
import { LiveSettings } from "./live-settings.js";
import { OnDemandInformer } from "./on-demand-informer.js";
import type { AddedClients } from "./settings.js";
import { TopologyCache } from "./topology-cache.js";

/** The table has two records: the last valid settings, and recent inputs, which list each Service with a topology. */
const TABLE_BOUNDS = { entries: 2, bytes: 8 * 1024 * 1024 };

type FilterSettings = Settings<typeof coreFlags & typeof filterFlags>;

export async function create(hub: Hub<typeof filterFlags>): Promise<Feature> {
  const { settings, nodeName, problems } = hub;
  const podPort = hub.use(podNetwork);
  const tasks: Task[] = [];
  const started = <Part extends { run(signal: AbortSignal): Promise<void> }>(part: Part): Part => {
    tasks.push((signal) => part.run(signal));
    return part;
  };
  const follow = (resource: string, representation: Representation): OnDemandInformer =>
    started(
      new OnDemandInformer(
        hub.exclusions.hasResource({ group: "", version: "v1", resource }, "") ? hub.ephemeralCache : hub.cache,
        representation,
      ),
    );
  const table = hub.storage.table("filters-v1", "essential", TABLE_BOUNDS);

  const history = new InputHistory(started(new PersistedValue<FilterInputs[]>(table, "facts")));
  await history.load();
  const live = new LiveSettings({
    namespace: settings.namespace,
    configMap: follow("configmaps", "protobuf"),
    lastGood: started(new PersistedValue<AddedClients>(table, "settings")),
    problems,
  });
  const topologyCache = new TopologyCache({
    nodeName,
    poolFromFlag: settings["nodepool-name"],
    // Kubelet and kube-proxy ask for protobuf, so these informers share their watches.
    services: follow("services", "protobuf"),
    ownNode: follow("nodes", "protobuf"),
    members: follow("nodes", "metadata-protobuf"),
    problems,
  });
  const enabled = FILTERS.filter(({ name, edgeOnly }) => isOn(name, edgeOnly ?? false, settings));
  const manager = started(new FilterManager({ nodeName, enabled, podPort, settings: live, topologyCache, history }));
  return {
    transformers: [(request, principal) => manager.transformerFor(request, principal)],
    status: { filters: () => ({ clients: manager.inputs.clients, podAddress: manager.inputs.hub }) },
    tasks: Object.fromEntries(tasks.map((task, index) => [`filters ${index + 1}`, task])),
  };
}

function isOn(name: string, edgeOnly: boolean, settings: FilterSettings): boolean {
  const isDisabled = settings["disabled-resource-filters"].some((disabled) => disabled === "*" || disabled === name);
  return settings["enable-resource-filter"] && !isDisabled && !(edgeOnly && settings["working-mode"] === "cloud");
}
