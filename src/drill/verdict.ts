/** Judges one pod at the end of a drill, by the status that kubelet last reported. */
import { count } from "../base/index.js";
import type { BaselinePod } from "./baseline.js";
import type { PodResult } from "./contract.js";
import { type ContainerStatus, type PodStatus, readyCondition } from "./objects.js";

export interface Evidence {
  /** Undefined if kubelet has reported no change. */
  status: PodStatus | undefined;
  /** Why the lack of a report proves nothing. */
  doubt?: string | undefined;
  /** What the readiness check holds against the pod. */
  obstacle?: string | undefined;
  now: number;
}

/** A container that failed while others were starting has recovered once it runs this long, and twice its last run. */
const STABLE_MS = 30_000;

export function judgePod(pod: BaselinePod, evidence: Evidence): PodResult {
  const failure = pod.skipped ? undefined : failureOf(pod, evidence);
  return {
    pod: `${pod.namespace}/${pod.name}`,
    identity: `system:serviceaccount:${pod.namespace}:${pod.serviceAccount || "default"}`,
    result: pod.skipped ? "skipped" : failure ? "failed" : "passed",
    restarted: pod.isRestarted,
    detail: pod.skipped ?? failure ?? (pod.spared && `not restarted, as ${pod.spared}`),
  };
}

/** It quotes no message of a container's, because any local user may read the result. */
function failureOf(pod: BaselinePod, { status = pod.status, doubt, obstacle, now }: Evidence): string | undefined {
  if (doubt) return doubt;
  if (status.phase === "Succeeded") return undefined;
  for (const container of containersOf(status)) {
    const before = containersOf(pod.status).find(({ name }) => name === container.name);
    // An init container that had ended before is judged by the pod's readiness.
    const fault = (before?.state?.running || !container.ready) && faultOf(container, before, pod, now);
    if (fault) return `container ${container.name} ${fault}`;
  }
  const ready = readyCondition(status);
  if (ready?.status !== "True") return `it is not ready (${ready?.reason ?? status.phase})`;
  if (pod.pulled) return `it had to pull ${pod.pulled}, whose registry is not in --site-registries`;
  return obstacle && `it runs, but a real outage or a reboot would stop it: ${obstacle}`;
}

function faultOf(
  { containerID, ready, restartCount = 0, state = {}, lastState = {} }: ContainerStatus,
  before: ContainerStatus | undefined,
  { isRestarted, stoppedAt = -1 }: BaselinePod,
  now: number,
): string | undefined {
  const isNew = containerID !== before?.containerID;
  if (isRestarted && !isNew) return "was not started again";
  const last = state.terminated ?? lastState.terminated;
  // Kubelet may restart a container in a sandbox that is still stopping. The end of that run is the drill's doing.
  const ended = last && Date.parse(last.startedAt) <= stoppedAt ? undefined : last;
  const exits = restartCount - (before?.restartCount ?? 0) - Number(isRestarted) + Number(!state.running);
  const crashes = ended && exits > 0 ? `exited ${count(exits, "time")}, last with code ${ended.exitCode}` : undefined;
  if (!ready)
    return crashes ?? (state.running ? "is not ready" : `is not running (${state.waiting?.reason ?? "stopped"})`);
  if (!ended || !isRestarted) return crashes;
  const lastRunMs = Date.parse(ended.finishedAt) - Date.parse(ended.startedAt);
  return now - Date.parse(state.running?.startedAt ?? "") >= Math.max(STABLE_MS, 2 * lastRunMs) ? undefined : crashes;
}

function containersOf({ initContainerStatuses = [], containerStatuses = [] }: PodStatus): ContainerStatus[] {
  return [...initContainerStatuses, ...containerStatuses];
}
