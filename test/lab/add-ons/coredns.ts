import type { Json } from "../client.js";
import type { ControlPlane } from "../control-plane.js";
import type { LabNode } from "../node/node.js";
import { service } from "../objects.js";
import { addOnProgram } from "../tools.js";
import { type AddOnOptions, deployProgram, mayRead, readyAt } from "./program-pod.js";

/** The kubelet settings that send pods' lookups to CoreDNS. */
export const CLUSTER_DNS = { clusterDNS: ["10.96.0.10"], clusterDomain: "cluster.local" };

/** CoreDNS and its Service. `aliases` gives names of the site to Services, as `{ "shop.test": "traefik.default" }`. */
export async function deployCoreDns(
  cp: ControlPlane,
  node: LabNode,
  { aliases = {}, ...options }: AddOnOptions & { aliases?: Record<string, string> } = {},
): Promise<Json> {
  const ports = [{ name: "dns", port: 53, protocol: "UDP" }];
  const spec = { selector: { app: "coredns" }, clusterIP: CLUSTER_DNS.clusterDNS[0], ports };
  await cp.admin.apply(service("kube-dns", { namespace: options.namespace, spec }));
  const plugins = [
    "errors",
    "ready",
    "prometheus :9153",
    ...Object.entries(aliases).map(([name, target]) => `rewrite name ${name} ${target}.svc.cluster.local`),
    "kubernetes cluster.local",
  ];
  return deployProgram(cp, node, {
    app: "coredns",
    program: await addOnProgram("coredns"),
    args: ["-conf", "/config/coredns/Corefile"],
    files: { Corefile: `.:53 {\n${plugins.join("\n")}\n}\n` },
    rules: [
      mayRead("", ["endpoints", "services", "pods", "namespaces"]),
      mayRead("discovery.k8s.io", ["endpointslices"]),
    ],
    ...options,
    container: {
      ports: [{ name: "metrics", containerPort: 9153 }],
      readinessProbe: readyAt("/ready", 8181),
      ...options.container,
    },
  });
}
