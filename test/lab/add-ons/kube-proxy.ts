import type { Json } from "../client.js";
import type { ControlPlane } from "../control-plane.js";
import type { LabNode } from "../node/node.js";
import { tool } from "../tools.js";
import { type AddOnOptions, deployProgram } from "./program-pod.js";

export const KUBE_PROXY_CONFIG = {
  apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
  kind: "KubeProxyConfiguration",
  mode: "iptables",
  iptables: { localhostNodePorts: false },
  // Zero leaves each of these alone. Some are the whole machine's.
  conntrack: { maxPerCore: 0, min: 0, tcpEstablishedTimeout: "0s", tcpCloseWaitTimeout: "0s" },
  oomScoreAdj: 0,
};

/** kube-proxy as the pod `kube-system/kube-proxy-NODE`, with its in-cluster configuration. */
export async function deployKubeProxy(cp: ControlPlane, node: LabNode, options: AddOnOptions = {}): Promise<Json> {
  const { rules } = await cp.admin.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/system:node-proxier");
  return deployProgram(cp, node, {
    app: "kube-proxy",
    name: `kube-proxy-${node.nodeName}`,
    namespace: "kube-system",
    program: await tool("kube-proxy"),
    args: ["--config=/config/kube-proxy/config.conf", `--hostname-override=${node.nodeName}`],
    files: { "config.conf": JSON.stringify({ ...KUBE_PROXY_CONFIG, clusterCIDR: "10.244.0.0/16" }) },
    rules,
    // For the host's iptables.
    hostPaths: [{ path: "/usr" }, { path: "/etc/alternatives" }],
    ...options,
    container: {
      env: [{ name: "PATH", value: "/bin:/usr/sbin" }],
      securityContext: { capabilities: { add: ["NET_ADMIN"] } },
      ...options.container,
    },
    spec: { hostNetwork: true, ...options.spec },
  });
}
