/** This node's own Node and pods, for every feature that needs them. */
export { AUTONOMY, KUBELET, KUBELET_REPRESENTATIONS, kubeletSpec, OwnView } from "./own-view.js";
export { everyOf, nodeQuery, podsQuery, TYPES } from "./queries.js";
