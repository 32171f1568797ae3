import { readFileSync } from "node:fs";
import { kubeadmRoot } from "../installer/kubeadm-root.js";
import { type ControlPlane, type Json, startNode, until } from "../lab/index.js";
import { startSystemdStandIn } from "./systemd-stand-in.js";

export type KubeadmNode = Awaited<ReturnType<typeof kubeadmNode>>;

/** A node as kubeadm leaves it, switched off: kubelet has its own certificate, and there is no hub. */
export async function kubeadmNode(cp: ControlPlane, kubeletConfig: Json = {}) {
  const node = await startNode(cp, { direct: true, powerOn: false, kubeletConfig });
  const { nodeName } = node;
  const [config, _kubeconfig, ...kubeletArgs] = node.kubelet.args;
  const root = kubeadmRoot({
    server: node.link.url,
    ca: cp.ca.cert,
    credential: await cp.ca.issue({ commonName: `system:node:${nodeName}`, groups: ["system:nodes"] }),
    kubelet: node.kubelet.command,
    kubeletArgs,
    kubeletConfig: JSON.parse(readFileSync(config.replace("--config=", ""), "utf8")),
  });
  const systemd = await startSystemdStandIn(node, root);

  return {
    node,
    root,
    systemd,
    /** Where the host finds a file of the running node. */
    path: (inside: string) => node.kubelet.machine().path(inside),

    /** Waits until the cloud has a heartbeat from after this call. */
    async heartbeat(): Promise<void> {
      const since = Date.now();
      const lease = `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${nodeName}`;
      await until(
        async () => Date.parse((await cp.admin.get(lease)).spec.renewTime) > since,
        () => `a heartbeat. Kubelet:\n${systemd.kubelet.logs.slice(-3000)}`,
        90_000,
      );
    },

    async stop(): Promise<void> {
      systemd.close();
      await node.stop();
    },
  };
}
