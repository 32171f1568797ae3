import { FILTERS } from "../filters/all-filters.js";
import type { Facts } from "../filters/filter.js";
import { Filtering } from "../filters/filtering.js";
import { Follower } from "../filters/follower.js";
import { Handouts } from "../filters/handouts.js";
import { Kept } from "../filters/kept.js";
import { LiveSettings } from "../filters/live-settings.js";
import type { AddedClients } from "../filters/settings.js";
import { Surroundings } from "../filters/surroundings.js";
import type { Form } from "../kube/forms.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { filterFlags } from "./hub-flags.js";
import type { PodPort } from "./wire-certificates.js";

/** Two records: the last good settings, and the latest facts, which name each Service that has a topology. */
const SHELF_BOUNDS = { entries: 2, bytes: 8 * 1024 * 1024 };

type FilterSettings = Settings<typeof coreFlags & typeof filterFlags>;

export async function wireFilters(hub: Hub, settings: FilterSettings, podPort: PodPort): Promise<void> {
  const { nodeName, runtime } = hub;
  const { problems } = runtime;
  const started = <Part extends { run(signal: AbortSignal): Promise<void> }>(part: Part): Part => {
    runtime.start("filters", (signal) => part.run(signal));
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
  hub.lenses.push((request, asker) => filtering.lensFor(request, asker));
  hub.status.set("filters", () => ({ clients: filtering.facts.clients, podAddress: filtering.facts.hub }));
}

function isOn(name: string, edgeOnly: boolean, settings: FilterSettings): boolean {
  const isDisabled = settings["disabled-resource-filters"].some((disabled) => disabled === "*" || disabled === name);
  return settings["enable-resource-filter"] && !isDisabled && !(edgeOnly && settings["working-mode"] === "cloud");
}
