/** The fields of the served objects that the hub itself reads. */

export interface KubeObject {
  kind?: string | undefined;
  apiVersion?: string | undefined;
  metadata: {
    name: string;
    namespace?: string;
    uid?: string;
    resourceVersion?: string;
    creationTimestamp?: string | null;
    deletionTimestamp?: string;
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
    ownerReferences?: { kind: string }[];
  };
}

export interface Condition {
  type: string;
  status: string;
  reason?: string | undefined;
}

export interface ContainerSpec {
  name: string;
  image: string;
  imagePullPolicy?: string;
  restartPolicy?: string;
  restartPolicyRules?: unknown[];
  env?: { valueFrom?: { secretKeyRef?: Reference; configMapKeyRef?: Reference } }[];
  envFrom?: { secretRef?: Reference; configMapRef?: Reference }[];
}

interface Reference {
  name?: string;
  optional?: boolean;
}

export interface ContainerState {
  waiting?: { reason?: string; message?: string };
  running?: { startedAt: string | null };
  terminated?: {
    exitCode: number;
    signal?: number;
    reason?: string;
    startedAt: string | null;
    finishedAt: string | null;
    containerID?: string;
  };
}

export interface ContainerStatus {
  name: string;
  state?: ContainerState;
  lastState?: ContainerState;
  ready: boolean;
  started?: boolean;
  restartCount: number;
  containerID?: string | undefined;
}

export interface PodStatus {
  phase?: string;
  reason?: string;
  message?: string;
  nominatedNodeName?: string;
  podIP?: string | undefined;
  podIPs?: { ip: string }[] | undefined;
  conditions?: Condition[] | undefined;
  initContainerStatuses?: ContainerStatus[] | undefined;
  containerStatuses?: ContainerStatus[] | undefined;
  ephemeralContainerStatuses?: ContainerStatus[] | undefined;
}

export interface Pod extends KubeObject {
  spec: {
    nodeName?: string;
    restartPolicy?: string;
    hostNetwork?: boolean;
    terminationGracePeriodSeconds?: number;
    containers: ContainerSpec[];
    initContainers?: ContainerSpec[];
    ephemeralContainers?: ContainerSpec[];
    readinessGates?: { conditionType: string }[];
  };
  status: PodStatus;
}

export interface Node extends KubeObject {
  spec: { unschedulable?: boolean };
  status: {
    conditions?: Condition[];
    addresses?: { type: string; address: string }[];
    nodeInfo?: Partial<Record<"kubeletVersion" | "osImage" | "kernelVersion" | "containerRuntimeVersion", string>>;
  };
}

export interface Service extends KubeObject {
  spec: {
    type?: string;
    clusterIP?: string;
    externalName?: string;
    externalIPs?: string[];
    selector?: Record<string, string>;
    ports?: { port: number; nodePort?: number; protocol: string }[];
  };
  status?: { loadBalancer?: { ingress?: { ip?: string; hostname?: string }[] } };
}

export interface EndpointSlice extends KubeObject {
  addressType: string;
  endpoints?: { addresses: string[] }[] | null;
  ports?: { name?: string; port?: number }[] | null;
}

export interface ConfigMap extends KubeObject {
  data?: object;
  binaryData?: object;
}

export interface Lease extends KubeObject {
  spec: { holderIdentity?: string };
}

export interface Event extends KubeObject {
  involvedObject: { kind?: string; name?: string; fieldPath?: string };
  type?: string;
  reason?: string;
  message?: string;
  source?: { component?: string; host?: string };
  reportingComponent?: string;
  reportingInstance?: string;
  firstTimestamp?: string | null;
  lastTimestamp?: string | null;
  eventTime?: string | null;
  count?: number;
  series?: { count?: number; lastObservedTime?: string };
}

/** The objects of one reading, and what its reader should know about them. */
export interface Reading {
  objects: KubeObject[];
  warnings: string[];
}

export function keyOfObject({ metadata }: KubeObject): string {
  return `${metadata.namespace ?? ""}/${metadata.name}`;
}

/** For a static pod's mirror: the UID under which kubelet knows the pod. */
export function staticUidOf({ metadata }: Pod): string | undefined {
  return metadata.annotations?.["kubernetes.io/config.mirror"];
}

export function hasEnded({ phase }: PodStatus): boolean {
  return phase === "Succeeded" || phase === "Failed";
}

/** A time as Kubernetes writes it, in whole seconds. */
export function timestampOf(ms: number): string | null {
  return ms > 0 ? new Date(ms).toISOString().replace(/\.\d+Z$/, "Z") : null;
}
