/** This node's own Node and pods, for every feature that needs them. */
export { KUBELET, KUBELET_REPRESENTATIONS, kubeletRead, kubeletSpec, OwnView, type OwnViewSource } from "./own-view.js";
export { everyOf, nodeQuery, podsQuery, TYPES } from "./queries.js";
