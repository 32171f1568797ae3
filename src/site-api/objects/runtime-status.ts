/** Corrects a pod's status by the container runtime, for when kubelet has not reported a change yet, or has died. */
import type { Container, ContainerRuntime } from "../../container-runtime/index.js";
import { sidecarsOf } from "./pod-table.js";
import {
  type ContainerState,
  type ContainerStatus,
  hasEnded,
  type Pod,
  type PodStatus,
  staticUidOf,
  timestampOf,
} from "./types.js";

/** Kubelet's own words for a container that the runtime no longer has. */
const VANISHED: ContainerState = {
  terminated: { exitCode: 137, reason: "ContainerStatusUnknown", startedAt: null, finishedAt: null },
};

/** The pod's containers among `all`, newest first. A static pod goes by its name, as an edit of its file changes its UID. */
export function containersOf(pod: Pod, all: Container[]): Container[] {
  const { namespace, name, uid } = pod.metadata;
  const own = all.filter(({ sandbox }) =>
    staticUidOf(pod)
      ? sandbox.isStatic && sandbox.namespace === namespace && sandbox.pod === name
      : sandbox.podUid === uid,
  );
  const isRunning = ({ state }: Container): number => Number(state === "running");
  return own.sort((a, b) => isRunning(b) - isRunning(a) || b.attempt - a.attempt);
}

/** The runtime's ID in a status, which begins with the runtime's name. */
export function idIn(containerID: string | undefined): string | undefined {
  return containerID?.split("://")[1];
}

/** Returns the same pod if the runtime agrees with it. */
export async function withRuntimeStatus(pod: Pod, all: Container[], runtime: ContainerRuntime): Promise<Pod> {
  if (hasEnded(pod.status)) return pod;
  const containers = containersOf(pod, all).filter(({ state }) => state === "running" || state === "exited");
  const lasting = [...pod.spec.containers.map(({ name }) => name), ...sidecarsOf(pod)];
  let status = pod.status;
  for (const list of ["initContainerStatuses", "containerStatuses"] as const) {
    for (const reported of pod.status[list] ?? []) {
      const named = containers.filter(({ name }) => name === reported.name);
      const actual = lasting.includes(reported.name) ? await corrected(reported, named, runtime) : reported;
      if (actual !== reported)
        status = { ...status, [list]: status[list]?.map((each) => (each === reported ? actual : each)) };
    }
  }
  if (status === pod.status) return pod;
  const sandbox = containers.find((each) => each.sandbox.isReady)?.sandbox;
  const addresses = sandbox ? await runtime.sandboxAddresses(sandbox.id) : [];
  return { ...pod, status: { ...notReady(status), ...(!pod.spec.hostNetwork && addressFields(addresses)) } };
}

async function corrected(
  reported: ContainerStatus,
  [newest, earlier]: Container[],
  runtime: ContainerRuntime,
): Promise<ContainerStatus> {
  const saysRunning = reported.state?.running !== undefined;
  const unready = { ...reported, ready: false, started: false };
  if (!newest) return saysRunning ? { ...unready, state: VANISHED } : reported;
  if (newest.id === idIn(reported.containerID) && (newest.state === "running") === saysRunning) return reported;
  if (newest.state === "exited" && !saysRunning && newest.attempt <= reported.restartCount) return reported;
  const scheme = reported.containerID?.split("://")[0] ?? "cri";
  const stateOf = async ({ id, state }: Container): Promise<ContainerState> => {
    const { exitCode, reason, ...times } = await runtime.containerDetails(id);
    const [startedAt, finishedAt] = [timestampOf(times.startedAt), timestampOf(times.finishedAt)];
    if (state === "running") return { running: { startedAt } };
    return { terminated: { exitCode, reason, startedAt, finishedAt, containerID: `${scheme}://${id}` } };
  };
  return {
    ...unready,
    containerID: `${scheme}://${newest.id}`,
    restartCount: newest.attempt,
    state: await stateOf(newest),
    ...(earlier && { lastState: await stateOf(earlier) }),
  };
}

/** Only kubelet's probes can tell that a container is ready again. */
function notReady(status: PodStatus): PodStatus {
  const conditions = status.conditions?.map((condition) =>
    ["Ready", "ContainersReady"].includes(condition.type) && condition.status === "True"
      ? { ...condition, status: "False", reason: "ContainersNotReady" }
      : condition,
  );
  return { ...status, conditions };
}

function addressFields(addresses: string[]): Pick<PodStatus, "podIP" | "podIPs"> {
  return { podIP: addresses[0], podIPs: addresses.length > 0 ? addresses.map((ip) => ({ ip })) : undefined };
}
