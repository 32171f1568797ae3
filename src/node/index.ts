
export { AUTONOMY, KUBELET, KUBELET_FORMS, OwnView, kubeletSpec } from "./own-view.js";
export { TYPES, everyOf, nodeQuery, podsQuery } from "./queries.js";
