/** Autonomy's public names, which the hub and the controller share. Those on the Node are OpenYurt's. */
import { nodePrincipal } from "../cache/index.js";

/** The client under which autonomy's own requests are counted. */
export const AUTONOMY = nodePrincipal("autonomy");

export const ANNOTATIONS = {
  autonomy: "node.beta.openyurt.io/autonomy",
  binding: "apps.openyurt.io/binding",
  duration: "node.openyurt.io/autonomy-duration",
} as const;

export const EDGE_WORKER_LABEL = "openyurt.io/is-edge-worker";
/** The controller's copy of the condition: `true`, `false` or `unknown`. */
export const STATUS_LABEL = "node.autonomy.openyurt.io/status";

export const CONDITION_TYPE = "Autonomy";
export const REASONS = {
  True: "autonomy enabled successfully",
  False: "autonomy disabled",
  Unknown: "cache failed",
} as const;

export type ConditionStatus = keyof typeof REASONS;
