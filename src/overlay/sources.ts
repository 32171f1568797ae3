import type { Emitter } from "../base/index.js";
import { isKubelet } from "../cache/index.js";
import { editItem, SLICE } from "../kube/index.js";
import { TYPES } from "../node/index.js";
import { ENDPOINT_TYPES } from "./endpoints.js";
import type { LocalState } from "./local-state.js";
import type { Overlay } from "./overlay.js";

/** The overlay, which is replaced at each change. */
export interface LatestOverlay {
  readonly overlay: Overlay;
  changed: Emitter;
}

/** Lays the pod states over each resource type that shows them. */
export function addSources(localState: LocalState, latest: LatestOverlay): void {
  const common = { isActive: () => latest.overlay.states.size > 0, changed: latest.changed };
  localState.add({
    name: "slice",
    type: ENDPOINT_TYPES.slice,
    alter: (item, representation) => latest.overlay.apply(item, representation, "slice").item,
    companions: {
      of: (item, representation) => latest.overlay.apply(item, representation, "slice").companions,
      empty: (item, representation) => editItem(item, representation, (slice) => slice.setList(SLICE.endpoints, [])),
    },
    ...common,
  });
  localState.add({
    name: "endpoints",
    type: ENDPOINT_TYPES.endpoints,
    alter: (item, representation) => latest.overlay.apply(item, representation, "endpoints").item,
    ...common,
  });
  localState.add({
    name: "pod-status",
    type: TYPES.Pod,
    // Kubelet sends only what differs from the pod that it reads, so the cloud would never learn the new status.
    isFor: (principal) => !isKubelet(principal),
    alter: (item, representation) => latest.overlay.applyToPod(item, representation),
    ...common,
  });
}
