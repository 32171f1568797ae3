import type { Settings, Task } from "../base/index.js";
import { podNetwork } from "../pod-network/index.js";
import type { Form } from "../kube/index.js";
import type { coreFlags, Feature, Hub } from "../proxy/index.js";
import { FILTERS } from "./all-filters.js";
import type { Facts } from "./filter.js";
import { Filtering } from "./filtering.js";
import type { filterFlags } from "./flags.js";
import { Follower } from "./follower.js";
import { Handouts } from "./handouts.js";
import { Kept } from "../storage/index.js";
import { LiveSettings } from "./live-settings.js";
import type { AddedClients } from "./settings.js";
import { Surroundings } from "./topology-cache.js";

/** Two records: the last good settings, and the latest facts, which name each Service that has a topology. */
const SHELF_BOUNDS = { entries: 2, bytes: 8 * 1024 * 1024 };

type FilterSettings = Settings<typeof coreFlags & typeof filterFlags>;

export async function create(hub: Hub<typeof filterFlags>): Promise<Feature> {
  const { settings, nodeName, problems } = hub;
  const podPort = hub.use(podNetwork);
  const tasks: Task[] = [];
  const started = <Part extends { run(signal: AbortSignal): Promise<void> }>(part: Part): Part => {
    tasks.push((signal) => part.run(signal));
    return part;
  };
  const follow = (resource: string, form: Form): Follower =>
    started(
      new Follower(
        hub.exclusions.hasResource({ group: "", version: "v1", resource }, "") ? hub.passing : hub.cache,
        form,
      ),
    );
  const shelf = hub.storage.shelf("filters-v1", "essential", SHELF_BOUNDS);

  const handouts = new Handouts(started(new Kept<Facts[]>(shelf, "facts")));
  await handouts.load();
  const live = new LiveSettings({
    namespace: settings.namespace,
    configMap: follow("configmaps", "protobuf"),
    lastGood: started(new Kept<AddedClients>(shelf, "settings")),
    problems,
  });
  const surroundings = new Surroundings({
    nodeName,
    givenPool: settings["nodepool-name"],
    // In the form that kubelet and kube-proxy ask for, so that their watches serve these too.
    services: follow("services", "protobuf"),
    ownNode: follow("nodes", "protobuf"),
    members: follow("nodes", "metadata-protobuf"),
    problems,
  });
  const enabled = FILTERS.filter(({ name, edgeOnly }) => isOn(name, edgeOnly ?? false, settings));
  const filtering = started(new Filtering({ nodeName, enabled, podPort, settings: live, surroundings, handouts }));
  return {
    transformers: [(request, asker) => filtering.lensFor(request, asker)],
    status: { filters: () => ({ clients: filtering.facts.clients, podAddress: filtering.facts.hub }) },
    tasks: Object.fromEntries(tasks.map((task, index) => [`filters ${index + 1}`, task])),
  };
}

function isOn(name: string, edgeOnly: boolean, settings: FilterSettings): boolean {
  const isDisabled = settings["disabled-resource-filters"].some((disabled) => disabled === "*" || disabled === name);
  return settings["enable-resource-filter"] && !isDisabled && !(edgeOnly && settings["working-mode"] === "cloud");
}
