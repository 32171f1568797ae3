/** What the hub shares with the command and the controller. */
import type { RefusedRequests } from "../refused-requests/index.js";

export const DRILL_PATH = "/v1/drill";
/** The node misses every change in the cloud meanwhile, so a mistyped duration must not last for days. */
export const DRILL_SECONDS = { min: 1, max: 24 * 3_600 };

/** Until the time in this annotation, the controller gives the Node the taint. A node may not taint itself. */
export const DRILL_ANNOTATION = "edgehub.io/drill-until";
export const DRILL_TAINT = { key: "edgehub.io/drill", value: "true", effect: "NoSchedule" };

export interface DrillRequest {
  seconds: number;
  restartPods: boolean;
}

/** The section `drill` of the status. */
export interface DrillSummary {
  /** `interrupted` means that it ended with no verdict. */
  state: "running" | "passed" | "failed" | "interrupted";
  startedAt: string;
  endsAt: string;
  endedAt?: string;
  restartPods: boolean;
  /** What keeps new pods away. */
  scheduling: "tainted" | "cordoned" | "already cordoned";
  /** Why it has no verdict, or failed for the Node as a whole. */
  cause?: string | undefined;
}

export interface PodResult {
  /** Its `namespace/name`. */
  pod: string;
  /** Its service account, as refused requests name it. */
  identity: string;
  /** `skipped` means that it was not ready before the drill. */
  result: "passed" | "failed" | "skipped";
  restarted: boolean;
  /** Why it failed, was skipped, or was not restarted. */
  detail?: string | undefined;
}

/** The answer of `/v1/drill`. The lists are empty until the drill has ended. */
export interface DrillReport extends DrillSummary {
  pods: PodResult[];
  refused: RefusedRequests[];
  /** What the readiness check holds against the node as a whole. */
  obstacles: string[];
}
