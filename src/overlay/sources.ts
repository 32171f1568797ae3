import type { Emitter } from "../base/index.js";
import { ENDPOINT_TYPES, LAYOUTS } from "./endpoints.js";
import type { LocalState } from "./local-state.js";
import type { Overlay } from "./overlay.js";

/** Lays the pod states over each resource type that shows them. */
export function addSources(localState: LocalState, latest: { readonly overlay: Overlay; changed: Emitter }): void {
  const common = { isActive: () => latest.overlay.states.size > 0, changed: latest.changed };
  for (const layout of LAYOUTS) {
    localState.add({
      ...common,
      name: layout,
      type: ENDPOINT_TYPES[layout],
      alter: (item, representation) => latest.overlay.apply(item, representation, layout).item,
    });
  }
}
