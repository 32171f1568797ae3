import type { Json } from "../client.js";
import type { ControlPlane } from "../control-plane.js";
import type { LabNode } from "../node/node.js";
import { tool } from "../tools.js";
import { type AddOnOptions, deployProgram, mayRead } from "./program-pod.js";

/**
 * A client-go program with the stock leader election: kube-scheduler, with a profile that no pod asks for.
 * Its Lease is `operator`, in the pod's namespace. It exits when it loses that.
 */
export async function deployLeaderElected(cp: ControlPlane, node: LabNode, options: AddOnOptions = {}): Promise<Json> {
  const config = {
    apiVersion: "kubescheduler.config.k8s.io/v1",
    kind: "KubeSchedulerConfiguration",
    leaderElection: { leaderElect: true, resourceName: "operator", resourceNamespace: options.namespace ?? "default" },
    profiles: [{ schedulerName: "schedules-nothing" }],
  };
  return deployProgram(cp, node, {
    app: "operator",
    program: await tool("kube-scheduler"),
    args: ["--config=/config/operator/config.json", "--secure-port=0"],
    files: { "config.json": JSON.stringify(config) },
    rules: [
      mayRead("", ["namespaces", "nodes", "pods", "services", "replicationcontrollers"]),
      mayRead("", ["persistentvolumes", "persistentvolumeclaims"]),
      ...["apps", "policy", "storage.k8s.io", "resource.k8s.io"].map((group) => mayRead(group, ["*"])),
      { apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: ["get", "create", "update"] },
      { apiGroups: ["", "events.k8s.io"], resources: ["events"], verbs: ["create", "patch"] },
    ],
    ...options,
  });
}
