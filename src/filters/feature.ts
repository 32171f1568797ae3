import type { Settings, Task } from "../base/index.js";
import type { Representation } from "../kube/index.js";
import { podNetwork } from "../pod-network/index.js";
import type { coreFlags, Feature, Hub } from "../proxy/index.js";
import { PersistedValue } from "../storage/index.js";
import { FILTERS } from "./all-filters.js";
import type { Facts } from "./filter.js";
import { Filtering } from "./filtering.js";
import type { filterFlags } from "./flags.js";
import { OnDemandInformer } from "./follower.js";
import { Handouts } from "./handouts.js";
import { LiveSettings } from "./live-settings.js";
import type { AddedClients } from "./settings.js";
import { TopologyCache } from "./topology-cache.js";

/** Two records: the last good settings, and the latest facts, which name each Service that has a topology. */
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

  const handouts = new Handouts(started(new PersistedValue<Facts[]>(table, "facts")));
  await handouts.load();
  const live = new LiveSettings({
    namespace: settings.namespace,
    configMap: follow("configmaps", "protobuf"),
    lastGood: started(new PersistedValue<AddedClients>(table, "settings")),
    problems,
  });
  const topologyCache = new TopologyCache({
    nodeName,
    givenPool: settings["nodepool-name"],
    // In the form that kubelet and kube-proxy ask for, so that their watches serve these too.
    services: follow("services", "protobuf"),
    ownNode: follow("nodes", "protobuf"),
    members: follow("nodes", "metadata-protobuf"),
    problems,
  });
  const enabled = FILTERS.filter(({ name, edgeOnly }) => isOn(name, edgeOnly ?? false, settings));
  const filtering = started(new Filtering({ nodeName, enabled, podPort, settings: live, topologyCache, handouts }));
  return {
    transformers: [(request, principal) => filtering.transformerFor(request, principal)],
    status: { filters: () => ({ clients: filtering.facts.clients, podAddress: filtering.facts.hub }) },
    tasks: Object.fromEntries(tasks.map((task, index) => [`filters ${index + 1}`, task])),
  };
}

function isOn(name: string, edgeOnly: boolean, settings: FilterSettings): boolean {
  const isDisabled = settings["disabled-resource-filters"].some((disabled) => disabled === "*" || disabled === name);
  return settings["enable-resource-filter"] && !isDisabled && !(edgeOnly && settings["working-mode"] === "cloud");
}
