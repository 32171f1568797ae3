/** Puts into words what would keep the node from coming back after an offline reboot. */
import type { Problem } from "../base/index.js";
import type { Need } from "./dependencies.js";
import type { PodFacts } from "./references.js";
import type { Finding } from "./check-dependencies.js";

export interface Obstacle extends Problem {
  /** As `namespace/name`. Not set where it concerns the whole node. */
  pod?: string | undefined;
  /** `blocks` makes the condition `Unknown`. `passing` is too new for that, and `warning` never does. */
  weight: "blocks" | "passing" | "warning";
}

export interface Circumstances {
  isExcluded(need: Need): boolean;
  gap(need: Need): { ageMs: number; failure: string | undefined };
  /** Whether the condition is `True` now. */
  isTrusted: boolean;
}

/**
 * How long a need may be lacking before it counts. The first leaves time to show an annotation's effect within 15 s.
 * The second is for a pod that is still being set up, so that each new pod does not shake the condition.
 */
const GRACE_MS = { usual: 6_000, newPod: 30_000 };

/** Whether the disk lacks something that a reboot needs. */
export function isLacking({ need, pod, found }: Finding): boolean {
  if (found.is === "held" || pod?.stage === "ended") return false;
  return found.is === "unknown" || (need.is !== "token" && !need.optional);
}

/** A pod that waits for an object which does not exist is no better off with the cloud. */
export function isAwaited({ pod, found }: Finding): boolean {
  return found.is === "absent" && pod?.stage === "starting";
}

export function obstacleOf(finding: Finding, { isExcluded, gap, isTrusted }: Circumstances): Obstacle {
  const { need, pod, found } = finding;
  if (isExcluded(need)) {
    const cure = "take it out of --no-cache-resources and --no-cache-clients, or do without it";
    return { code: "excluded", pod: pod?.name, message: `${need.what} is kept off the disk`, cure, weight: "blocks" };
  }
  if (found.is === "absent") {
    const cure = "create it, or mark the reference as optional";
    const weight = isAwaited(finding) ? "warning" : "blocks";
    return { code: "does-not-exist", pod: pod?.name, message: `${need.what} does not exist`, cure, weight };
  }
  const { ageMs, failure } = gap(need);
  const graceMs = isTrusted && pod?.stage === "starting" ? GRACE_MS.newPod : GRACE_MS.usual;
  return {
    code: "not-on-disk",
    pod: pod?.name,
    message: `${need.what} is not on disk`,
    cure: failure
      ? `check that it exists and that the node may read it; the hub keeps trying (${failure})`
      : "the hub fetches it as soon as the cloud can be reached",
    weight: ageMs < graceMs ? "passing" : "blocks",
  };
}

export function warningsOf({ name, stage, alwaysPulled }: PodFacts): Obstacle[] {
  return (stage === "ended" ? [] : alwaysPulled).map((part) => ({
    code: "image-pull-always",
    pod: name,
    message: `${part} has imagePullPolicy: Always, so it starts only while its registry can be reached`,
    cure: "set imagePullPolicy: IfNotPresent, or use a registry at the site",
    weight: "warning",
  }));
}

export function badAnnotation(message: string): Obstacle {
  return { code: "bad-annotation", message, cure: "correct it with kubectl annotate --overwrite", weight: "blocks" };
}
