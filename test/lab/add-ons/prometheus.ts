import { stringify } from "yaml";
import type { Json } from "../client.js";
import type { ControlPlane } from "../control-plane.js";
import type { LabNode } from "../node/node.js";
import { addOnProgram } from "../tools.js";
import { type AddOnOptions, deployProgram, mayRead, readyAt } from "./program-pod.js";

export interface Target {
  role: "pod" | "endpoints";
  pod: string;
  /** With the port. */
  address: string;
  health: "up" | "down" | "unknown";
}

function job(role: Target["role"], portName: string) {
  return {
    job_name: role,
    kubernetes_sd_configs: [{ role }],
    relabel_configs: [
      { source_labels: [portName], regex: "metrics", action: "keep" },
      { source_labels: ["__meta_kubernetes_pod_name"], target_label: "pod" },
    ],
  };
}

const CONFIG = {
  global: { scrape_interval: "3s" },
  scrape_configs: [
    job("pod", "__meta_kubernetes_pod_container_port_name"),
    job("endpoints", "__meta_kubernetes_endpoint_port_name"),
  ],
};

/**
 * Prometheus, which scrapes every port named `metrics` of a pod, and of a Service.
 * The role `endpointslice` needs version 2.35: this one asks for discovery.k8s.io/v1beta1.
 */
export async function deployPrometheus(cp: ControlPlane, node: LabNode, options: AddOnOptions = {}) {
  const pod = await deployProgram(cp, node, {
    app: "prometheus",
    program: await addOnProgram("prometheus"),
    args: ["--config.file=/config/prometheus/prometheus.yaml", "--storage.tsdb.path=/tmp/data"],
    files: { "prometheus.yaml": stringify(CONFIG) },
    rules: [mayRead("", ["pods", "services", "endpoints"])],
    ...options,
    container: { readinessProbe: readyAt("/-/ready", 9090), ...options.container },
  });
  return {
    pod,
    /** What it scrapes now. Needs no cloud. */
    async targets(): Promise<Target[]> {
      const script = "wget -q -O - http://127.0.0.1:9090/api/v1/targets?state=active";
      const { stdout } = await node.runInPod(pod.metadata.name, script, pod.metadata.namespace);
      return JSON.parse(stdout).data.activeTargets.map(({ labels, health }: Json) => ({
        role: labels.job,
        pod: labels.pod,
        address: labels.instance,
        health,
      }));
    },
  };
}
