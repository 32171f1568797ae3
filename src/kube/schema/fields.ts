/**
 * The fields of built-in kinds that the hub reads or edits, with one table for each message. The numbers come from the
 * `generated.proto` files in k8s.io/api and k8s.io/apimachinery.
 */
import type { Field } from "../codec/editable.js";

/** Builds a table from each field's JSON name and protobuf number. */
function fieldsNumbered<Name extends string>(numbers: Record<Name, number>): Record<Name, Field> {
  const fields = Object.entries<number>(numbers).map(([name, number]) => [name, [name, number]]);
  return Object.fromEntries(fields);
}

export const OBJECT = fieldsNumbered({ metadata: 1, spec: 2, status: 3 });
export const METADATA = fieldsNumbered({
  name: 1,
  namespace: 3,
  uid: 5,
  labels: 11,
  annotations: 12,
  ownerReferences: 13,
});
/** A time is a string in JSON, and a `TIME` message in protobuf. */
export const METADATA_TIMES = fieldsNumbered({ creationTimestamp: 8, deletionTimestamp: 9 });
export const TIME = fieldsNumbered({ seconds: 1 });
export const OWNER_REFERENCE = fieldsNumbered({ kind: 1, name: 3, controller: 6 });
export const OBJECT_REFERENCE = fieldsNumbered({ kind: 1, namespace: 2, name: 3, uid: 4 });
/** Conditions of Nodes and pods have these fields in common. */
export const CONDITION = fieldsNumbered({ type: 1, status: 2, reason: 5, message: 6 });

/** A Secret has its `data` at the same number. In JSON its values are base64. */
export const CONFIG_MAP = fieldsNumbered({ data: 2 });
export const TOKEN_REQUEST_SPEC = fieldsNumbered({ expirationSeconds: 4 });

export const NODE_STATUS = fieldsNumbered({
  conditions: 4,
  addresses: 5,
  nodeInfo: 7,
  volumesInUse: 9,
  volumesAttached: 10,
});
export const NODE_ADDRESS = fieldsNumbered({ type: 1, address: 2 });
export const NODE_INFO = fieldsNumbered({ kubeletVersion: 7 });
export const ATTACHED_VOLUME = fieldsNumbered({ name: 1 });

export const POD_SPEC = fieldsNumbered({
  volumes: 1,
  containers: 2,
  restartPolicy: 3,
  serviceAccountName: 8,
  nodeName: 10,
  hostNetwork: 11,
  imagePullSecrets: 15,
  hostname: 16,
  subdomain: 17,
  initContainers: 20,
  readinessGates: 28,
  resourceClaims: 39,
});
export const CONTAINER = fieldsNumbered({
  name: 1,
  image: 2,
  ports: 6,
  env: 7,
  imagePullPolicy: 14,
  envFrom: 19,
  restartPolicy: 24,
});
export const CONTAINER_PORT = fieldsNumbered({ name: 1, containerPort: 3, protocol: 4 });
export const ENV_VAR = fieldsNumbered({ name: 1, value: 2, valueFrom: 3 });
export const ENV_VAR_SOURCE = fieldsNumbered({ configMapKeyRef: 3, secretKeyRef: 4 });
export const ENV_FROM = fieldsNumbered({ configMapRef: 2, secretRef: 3 });
/** A `LocalObjectReference`, or a `SecretReference`, which adds the namespace. */
export const NAME_REFERENCE = fieldsNumbered({ name: 1, namespace: 2 });
/** The `optional` field of a reference to a ConfigMap or Secret. Its number depends on where the reference is. */
export const OPTIONAL_IN: Record<"env" | "envFrom" | "volume", Field> = {
  env: ["optional", 3],
  envFrom: ["optional", 2],
  volume: ["optional", 4],
};
/** The protobuf numbers of embedded Go structs. JSON inlines their fields in the outer object. */
export const EMBEDDED = { nameReference: 1, volumeSource: 2 };

export const POD_STATUS = fieldsNumbered({
  phase: 1,
  conditions: 2,
  hostIP: 5,
  podIP: 6,
  containerStatuses: 8,
  initContainerStatuses: 10,
  podIPs: 12,
  resourceClaimStatuses: 15,
  hostIPs: 16,
  extendedResourceClaimStatus: 18,
});
/** The name of a pod's ResourceClaim. Its number depends on where the reference is. */
export const CLAIM_NAME_IN: Record<"spec" | "status", Field> = {
  spec: ["resourceClaimName", 3],
  status: ["resourceClaimName", 2],
};
export const POD_IP = fieldsNumbered({ ip: 1 });
export const CONTAINER_STATUS = fieldsNumbered({ name: 1, state: 2 });
export const CONTAINER_STATE = fieldsNumbered({ running: 2 });
export const RUNNING_STATE = fieldsNumbered({ startedAt: 1 });

export const VOLUME = fieldsNumbered({ name: 1 });
export const VOLUME_SOURCE = fieldsNumbered({
  secret: 6,
  iscsi: 8,
  persistentVolumeClaim: 10,
  rbd: 11,
  flexVolume: 12,
  cephfs: 14,
  configMap: 19,
  projected: 26,
  csi: 28,
  ephemeral: 29,
  image: 30,
});
export const SECRET_VOLUME = fieldsNumbered({ secretName: 1 });
export const CLAIM_VOLUME = fieldsNumbered({ claimName: 1 });
export const CSI_VOLUME = fieldsNumbered({ driver: 1, nodePublishSecretRef: 5 });
export const IMAGE_VOLUME = fieldsNumbered({ reference: 1, pullPolicy: 2 });
export const PROJECTED_VOLUME = fieldsNumbered({ sources: 1 });
export const PROJECTION = fieldsNumbered({
  secret: 1,
  configMap: 3,
  serviceAccountToken: 4,
  clusterTrustBundle: 5,
  podCertificate: 6,
});
export const TOKEN_PROJECTION = fieldsNumbered({ audience: 1, expirationSeconds: 2 });
/** The `secretRef` field of the volume types that have one. It is the same in a pod and in a PersistentVolume. */
export const SECRET_REF_IN: Record<"iscsi" | "flexVolume" | "rbd" | "cephfs", Field> = {
  iscsi: ["secretRef", 10],
  flexVolume: ["secretRef", 3],
  rbd: ["secretRef", 7],
  cephfs: ["secretRef", 5],
};

export const PVC_SPEC = fieldsNumbered({ volumeName: 3 });
export const PV_SPEC = fieldsNumbered({ claimRef: 4 });
export const PV_SOURCE = fieldsNumbered({ rbd: 6, iscsi: 7, cephfs: 9, flexVolume: 12, csi: 22 });
export const PV_CSI = fieldsNumbered({ driver: 1, volumeHandle: 2, nodeStageSecretRef: 7, nodePublishSecretRef: 8 });

export const CSI_DRIVER_SPEC = fieldsNumbered({ tokenRequests: 6 });
export const CSI_NODE_SPEC = fieldsNumbered({ drivers: 1 });
export const CSI_NODE_DRIVER = fieldsNumbered({ name: 1 });

export const SERVICE_SPEC = fieldsNumbered({
  ports: 1,
  selector: 2,
  clusterIP: 3,
  type: 4,
  publishNotReadyAddresses: 13,
  clusterIPs: 18,
  ipFamilies: 19,
  trafficDistribution: 23,
});
export const SERVICE_PORT = fieldsNumbered({ name: 1, protocol: 2, port: 3, targetPort: 4, appProtocol: 6 });
/** JSON has the number or the string in place of this message. */
export const INT_OR_STRING = fieldsNumbered({ intVal: 2, strVal: 3 });

export const SLICE = fieldsNumbered({ endpoints: 2, ports: 3, addressType: 4 });
export const SLICE_ENDPOINT = fieldsNumbered({
  addresses: 1,
  conditions: 2,
  hostname: 3,
  targetRef: 4,
  nodeName: 6,
  zone: 7,
  hints: 8,
});
export const SLICE_CONDITIONS = fieldsNumbered({ ready: 1, serving: 2, terminating: 3 });
export const SLICE_HINTS = fieldsNumbered({ forZones: 1, forNodes: 2 });
export const HINT = fieldsNumbered({ name: 1 });
export const SLICE_PORT = fieldsNumbered({ name: 1, protocol: 2, port: 3, appProtocol: 4 });

export const ENDPOINTS = fieldsNumbered({ subsets: 2 });
export const SUBSET = fieldsNumbered({ addresses: 1, notReadyAddresses: 2, ports: 3 });
export const SUBSET_PORT = fieldsNumbered({ name: 1, port: 2, protocol: 3, appProtocol: 4 });
export const SUBSET_ADDRESS = fieldsNumbered({ ip: 1, targetRef: 2, hostname: 3, nodeName: 4 });
