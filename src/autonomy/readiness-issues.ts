/** Describes what would keep the node from recovering after a reboot without the cloud. */

import type { Problem } from "../base/index.js";
import type { Finding } from "./check-dependencies.js";
import type { Dependency } from "./dependencies.js";
import type { PodInfo } from "./pod-info.js";
import type { Prefetcher } from "./prefetcher.js";

export interface ReadinessIssue extends Problem {
  /** The pod's `namespace/name`. Undefined if the issue concerns the whole node. */
  pod?: string | undefined;
  /** `blocking` sets the condition to `Unknown`. `pending` will after its grace period, and `warning` never does. */
  severity: "blocking" | "pending" | "warning";
}

export interface IssueContext {
  isExcluded(dependency: Dependency): boolean;
  prefetcher: Prefetcher;
  isConditionTrue: boolean;
}

/**
 * How long a dependency may be missing before it blocks. `usual` lets a new annotation show its effect within 15 s.
 * `newPod` is for a pod that is still starting, so that the condition does not flap with each new pod.
 */
const GRACE_MS = { usual: 6_000, newPod: 30_000 };

/** Whether the disk lacks something that a reboot needs. */
export function isMissing({ dependency, pod, lookup }: Finding): boolean {
  if (lookup.kind === "cached" || pod?.stage === "ended") return false;
  return lookup.kind === "unknown" || (dependency.kind !== "token" && !dependency.optional);
}

/** Whether a starting pod waits for an object that does not exist. It would wait with the cloud too. */
export function isPodWaiting({ pod, lookup }: Finding): boolean {
  return lookup.kind === "absent" && pod?.stage === "starting";
}

export function issueOf(finding: Finding, { isExcluded, prefetcher, isConditionTrue }: IssueContext): ReadinessIssue {
  const { dependency, pod, lookup } = finding;
  if (isExcluded(dependency)) {
    const hint = "take it out of --no-cache-resources and --no-cache-clients, or do without it";
    return {
      code: "excluded",
      pod: pod?.name,
      message: `${dependency.what} is kept off the disk`,
      hint,
      severity: "blocking",
    };
  }
  if (lookup.kind === "absent") {
    const hint = "create it, or mark the reference as optional";
    const severity = isPodWaiting(finding) ? "warning" : "blocking";
    return { code: "does-not-exist", pod: pod?.name, message: `${dependency.what} does not exist`, hint, severity };
  }
  const { ageMs, failure } = prefetcher.progressOf(dependency);
  const graceMs = isConditionTrue && pod?.stage === "starting" ? GRACE_MS.newPod : GRACE_MS.usual;
  return {
    code: "not-on-disk",
    pod: pod?.name,
    message: `${dependency.what} is not on disk`,
    hint: failure
      ? `check that it exists and that the node may read it; the hub keeps trying (${failure})`
      : "the hub fetches it as soon as the cloud can be reached",
    severity: ageMs < graceMs ? "pending" : "blocking",
  };
}

export function warningsOf({ name, stage, alwaysPulled }: PodInfo): ReadinessIssue[] {
  return (stage === "ended" ? [] : alwaysPulled).map((part) => ({
    code: "image-pull-always",
    pod: name,
    message: `${part} has imagePullPolicy: Always, so it starts only while its registry can be reached`,
    hint: "set imagePullPolicy: IfNotPresent, or use a registry at the site",
    severity: "warning",
  }));
}

export function badAnnotation(message: string): ReadinessIssue {
  return {
    code: "bad-annotation",
    message,
    hint: "correct it with kubectl annotate --overwrite",
    severity: "blocking",
  };
}
