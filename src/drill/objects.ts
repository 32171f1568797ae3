/** The fields of a Node and a pod that a drill reads, as JSON has them. */
import type { Api } from "../cache/index.js";
import { resourcePath } from "../kube/index.js";
import { TYPES } from "../node/index.js";

export interface Condition {
  type: string;
  status?: string;
  reason?: string;
}

export interface NodeJson {
  metadata: { uid: string };
  spec?: { unschedulable?: boolean; taints?: { key: string }[] };
  status?: { conditions?: Condition[] };
}

interface ContainerState {
  waiting?: { reason?: string };
  running?: { startedAt: string };
  terminated?: { exitCode: number; startedAt: string; finishedAt: string };
}

export interface ContainerStatus {
  name: string;
  containerID?: string;
  ready?: boolean;
  restartCount?: number;
  state?: ContainerState;
  lastState?: ContainerState;
}

export interface PodStatus {
  phase?: string;
  conditions?: Condition[];
  initContainerStatuses?: ContainerStatus[];
  containerStatuses?: ContainerStatus[];
}

export interface PodJson {
  metadata: {
    namespace: string;
    name: string;
    uid: string;
    resourceVersion: string;
    deletionTimestamp?: string;
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
  };
  spec: {
    restartPolicy?: string;
    serviceAccountName?: string;
    containers: { image: string; command?: string[]; args?: string[] }[];
  };
  status?: PodStatus;
}

export function readyCondition(status: { conditions?: Condition[] } | undefined): Condition | undefined {
  return status?.conditions?.find(({ type }) => type === "Ready");
}

/** A Node that no kubelet has reported on does not count. */
export function isNotReady(node: Pick<NodeJson, "status">): boolean {
  return (readyCondition(node.status)?.status ?? "True") !== "True";
}

export async function getNode(api: Api, nodeName: string, signal: AbortSignal): Promise<NodeJson> {
  return (await api(
    { verb: "get", resource: "nodes", path: resourcePath(TYPES.Node, "", nodeName) },
    signal,
  )) as NodeJson;
}
