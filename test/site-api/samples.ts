/** Objects that use many fields, and many ways to leave one empty. */
import fc from "fast-check";
import { configMap, endpointSlice, pod, service } from "../lab/index.js";

const LONG_AGO = "2020-01-02T03:04:05Z";

export function richPod(name: string, nodeName: string) {
  const image = "lab.invalid/busybox:1";
  return pod(name, {
    nodeName,
    labels: { app: "rich", empty: "" },
    annotations: { note: 'ünïcode <&> "text"' },
    configMaps: ["settings"],
    secrets: ["password"],
    container: {
      ports: [{ containerPort: 80, name: "http" }],
      env: [{ name: "EMPTY" }, { name: "CPU", valueFrom: { resourceFieldRef: { resource: "limits.cpu" } } }],
      resources: { limits: { cpu: "500m", memory: "1Gi" } },
      livenessProbe: { grpc: { port: 81 } },
      readinessProbe: { httpGet: { port: "http", httpHeaders: [{ name: "Empty", value: "" }] } },
      lifecycle: { preStop: { exec: { command: ["true"] } } },
      securityContext: { runAsUser: 0, privileged: false, capabilities: {} },
    },
    spec: {
      initContainers: [
        { name: "first", image },
        { name: "sidecar", image, restartPolicy: "Always" },
      ],
      readinessGates: [{ conditionType: "example.com/gate" }],
      tolerations: [{ operator: "Exists", effect: "NoExecute", tolerationSeconds: 0 }],
      affinity: {
        podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: "zone", labelSelector: {} }] },
      },
    },
  });
}

export const OTHERS = [
  { ...configMap("settings", { a: "1", empty: "", __proto: "x" }), binaryData: { raw: "AAEC/w==" } },
  service("plain", { spec: { selector: { b: "2", a: "1" } } }),
  service("headless", { spec: { clusterIP: "None", ports: [] } }),
  service("balanced", { spec: { type: "LoadBalancer", externalIPs: ["192.0.2.1"] } }),
  service("pending", { spec: { type: "LoadBalancer", ports: [{ port: 53, protocol: "UDP", targetPort: "dns" }] } }),
  service("alias", { spec: { type: "ExternalName", externalName: "example.com" } }),
  { ...endpointSlice("bare", "headless"), ports: undefined },
  endpointSlice(
    "long",
    "plain",
    [1, 2, 3, 4, 5].map((last) => ({ addresses: [`10.0.0.${last}`], conditions: { ready: last > 2 } })),
  ),
];

export const NODE_STATUS = {
  addresses: [{ type: "InternalIP", address: "127.0.0.1" }],
  conditions: [{ type: "Ready", status: "True" }],
  capacity: { cpu: "2" },
  images: [{ sizeBytes: 5 }],
  nodeInfo: { kubeletVersion: "v1.34.3", osImage: "Debian" },
};

const state = fc.oneof(
  fc.constant({}),
  fc.record({ waiting: fc.record({ reason: fc.constantFrom("", "PodInitializing", "CrashLoopBackOff") }) }),
  fc.constant({ running: { startedAt: LONG_AGO } }),
  fc
    .constantFrom(
      { exitCode: 0, reason: "Completed" },
      { exitCode: 1, reason: "Error" },
      { exitCode: 2 },
      { exitCode: 137, signal: 9 },
    )
    .map((terminated) => ({ terminated })),
);
const containerStatus = (name: string) =>
  fc.record({
    name: fc.constant(name),
    state,
    lastState: fc.constantFrom({}, { terminated: { exitCode: 1, finishedAt: LONG_AGO } }),
    ready: fc.boolean(),
    started: fc.boolean(),
    restartCount: fc.nat(2),
  });

/** Pods with two containers, an init container and a sidecar, in any state. */
export function randomPods(nodeName: string, numRuns: number) {
  const status = fc.record({
    phase: fc.constantFrom("Pending", "Running", "Failed"),
    reason: fc.constantFrom("", "", "Evicted"),
    conditions: fc
      .subarray(["Initialized", "Ready", "example.com/gate"])
      .map((types) => types.map((type) => ({ type, status: "True" }))),
    initContainerStatuses: fc.oneof(fc.constant([]), fc.tuple(containerStatus("first"), containerStatus("sidecar"))),
    containerStatuses: fc.tuple(containerStatus("main"), containerStatus("second")),
  });
  return fc.sample(status, { seed: 1, numRuns }).map((each, index) => {
    const object = richPod(`random-${index}`, nodeName);
    object.metadata.labels = { app: "random" };
    object.spec.containers.push({ name: "second", image: "lab.invalid/busybox:1" });
    return { object, status: each };
  });
}
