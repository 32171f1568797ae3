/** Puts into words what would keep the node from coming back after an offline reboot. */
import type { Problem } from "../base/index.js";
import type { Finding } from "./check-dependencies.js";
import type { Dependency } from "./dependencies.js";
import type { PodFacts } from "./references.js";

export interface ReadinessIssue extends Problem {
  /** As `namespace/name`. Not set where it concerns the whole node. */
  pod?: string | undefined;
  /** `blocks` makes the condition `Unknown`. `ephemeralCache` is too new for that, and `warning` never does. */
  weight: "blocks" | "passing" | "warning";
}

export interface Circumstances {
  isExcluded(need: Dependency): boolean;
  gap(need: Dependency): { ageMs: number; failure: string | undefined };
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
  if (found.kind === "held" || pod?.stage === "ended") return false;
  return found.kind === "unknown" || (need.kind !== "token" && !need.optional);
}

/** A pod that waits for an object which does not exist is no better off with the cloud. */
export function isAwaited({ pod, found }: Finding): boolean {
  return found.kind === "absent" && pod?.stage === "starting";
}

export function issueOf(finding: Finding, { isExcluded, gap, isTrusted }: Circumstances): ReadinessIssue {
  const { need, pod, found } = finding;
  if (isExcluded(need)) {
    const hint = "take it out of --no-cache-resources and --no-cache-clients, or do without it";
    return { code: "excluded", pod: pod?.name, message: `${need.what} is kept off the disk`, hint, weight: "blocks" };
  }
  if (found.kind === "absent") {
    const hint = "create it, or mark the reference as optional";
    const weight = isAwaited(finding) ? "warning" : "blocks";
    return { code: "does-not-exist", pod: pod?.name, message: `${need.what} does not exist`, hint, weight };
  }
  const { ageMs, failure } = gap(need);
  const graceMs = isTrusted && pod?.stage === "starting" ? GRACE_MS.newPod : GRACE_MS.usual;
  return {
    code: "not-on-disk",
    pod: pod?.name,
    message: `${need.what} is not on disk`,
    hint: failure
      ? `check that it exists and that the node may read it; the hub keeps trying (${failure})`
      : "the hub fetches it as soon as the cloud can be reached",
    weight: ageMs < graceMs ? "passing" : "blocks",
  };
}

export function warningsOf({ name, stage, alwaysPulled }: PodFacts): ReadinessIssue[] {
  return (stage === "ended" ? [] : alwaysPulled).map((part) => ({
    code: "image-pull-always",
    pod: name,
    message: `${part} has imagePullPolicy: Always, so it starts only while its registry can be reached`,
    hint: "set imagePullPolicy: IfNotPresent, or use a registry at the site",
    weight: "warning",
  }));
}

export function badAnnotation(message: string): ReadinessIssue {
  return { code: "bad-annotation", message, hint: "correct it with kubectl annotate --overwrite", weight: "blocks" };
}
