import type { Json } from "./client.js";

/** The one image of the lab's nodes. */
export const BUSYBOX_IMAGE = "lab.invalid/busybox:1";

export interface Meta {
  namespace?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
}

function namespaced(
  apiVersion: string,
  kind: string,
  name: string,
  { namespace = "default", labels, annotations }: Meta,
) {
  return { apiVersion, kind, metadata: { name, namespace, labels, annotations } };
}

export function namespace(name: string): Json {
  return { apiVersion: "v1", kind: "Namespace", metadata: { name } };
}

export function node(name: string, { labels, annotations }: Meta = {}): Json {
  return { apiVersion: "v1", kind: "Node", metadata: { name, labels, annotations } };
}

export function serviceAccount(name: string, meta: Meta = {}): Json {
  return namespaced("v1", "ServiceAccount", name, meta);
}

/** The server fills in each subject's API group. */
export function clusterRoleBinding(name: string, role: string, subjects: Json[]): Json {
  const apiGroup = "rbac.authorization.k8s.io";
  const roleRef = { apiGroup, kind: "ClusterRole", name: role };
  return { apiVersion: `${apiGroup}/v1`, kind: "ClusterRoleBinding", metadata: { name }, roleRef, subjects };
}

export function configMap(name: string, data: Record<string, string> = {}, meta: Meta = {}): Json {
  return { ...namespaced("v1", "ConfigMap", name, meta), data };
}

export function secret(name: string, stringData: Record<string, string> = {}, meta: Meta = {}): Json {
  return { ...namespaced("v1", "Secret", name, meta), stringData };
}

export function service(name: string, options: Meta & { spec?: Json } = {}): Json {
  return { ...namespaced("v1", "Service", name, options), spec: { ports: [{ port: 80 }], ...options.spec } };
}

export function endpointSlice(
  name: string,
  serviceName: string,
  endpoints: Json[] = [],
  meta: Meta & { addressType?: string } = {},
): Json {
  const labels = { "kubernetes.io/service-name": serviceName, ...meta.labels };
  return {
    ...namespaced("discovery.k8s.io/v1", "EndpointSlice", name, { ...meta, labels }),
    addressType: meta.addressType ?? "IPv4",
    ports: [{ name: "", port: 80 }],
    endpoints,
  };
}

export interface PodOptions extends Meta {
  nodeName?: string;
  /** Mounted at /config/NAME. A node may read only the ConfigMaps and Secrets that its pods refer to. */
  configMaps?: string[];
  /** Mounted at /secret/NAME. */
  secrets?: string[];
  /** Run by the container's shell. */
  script?: string;
  /** Laid over the container's fields. */
  container?: Json;
  /** Laid over the spec's fields. */
  spec?: Json;
}

export function pod(name: string, options: PodOptions = {}): Json {
  const { nodeName, configMaps = [], secrets = [], script = "exec sleep 86400" } = options;
  const mounts = [
    ...configMaps.map((name) => ({ path: `/config/${name}`, source: { configMap: { name } } })),
    ...secrets.map((secretName) => ({ path: `/secret/${secretName}`, source: { secret: { secretName } } })),
  ];
  const container = {
    name: "main",
    image: BUSYBOX_IMAGE,
    command: ["sh", "-c", script],
    volumeMounts: mounts.map(({ path }, index) => ({ name: `volume-${index}`, mountPath: path })),
    ...options.container,
  };
  const volumes = mounts.map(({ source }, index) => ({ name: `volume-${index}`, ...source }));
  return {
    ...namespaced("v1", "Pod", name, options),
    spec: { nodeName, terminationGracePeriodSeconds: 1, containers: [container], volumes, ...options.spec },
  };
}

/** A custom resource of version v1 that takes any fields. */
export function crd(
  group: string,
  names: { kind: string; plural: string; listKind?: string },
  scope = "Namespaced",
): Json {
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${names.plural}.${group}` },
    spec: { group, names, scope, versions: [{ name: "v1", served: true, storage: true, schema }] },
  };
}
