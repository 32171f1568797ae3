import { writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  type ControlPlane,
  clusterRoleBinding,
  KUBE_PROXY_CONFIG,
  KUBERNETES_SERVICE_IP,
  type LabNode,
  scratchDir,
  tool,
  writeKubeconfig,
} from "../lab/index.js";

/** Where a lab node's hub serves pods. */
export const POD_ADDRESS = "169.254.2.1";

/** The flags that give a node's hub a serving certificate for pods. */
export async function servingFlags(cp: ControlPlane): Promise<string[]> {
  const hosts = [POD_ADDRESS, "127.0.0.1", KUBERNETES_SERVICE_IP];
  const { certFile, keyFile } = await cp.ca.issue({ commonName: "edge-hub", hosts });
  return [`--tls-cert-file=${certFile}`, `--tls-private-key-file=${keyFile}`];
}

/**
 * Runs real kube-proxy in the node at every boot, under its own service account and through the hub's TLS port.
 * Its rules go into the node's network namespace. The hub needs `servingFlags`.
 */
export async function addKubeProxy(cp: ControlPlane, node: LabNode) {
  const token = await cp.serviceAccountToken("kube-system", "kube-proxy");
  await cp.admin.apply(
    clusterRoleBinding("kube-proxy", "system:node-proxier", [
      { kind: "ServiceAccount", namespace: "kube-system", name: "kube-proxy" },
    ]),
  );
  const url = `https://${POD_ADDRESS}:${node.hub.ports.secure}`;
  const config = {
    ...KUBE_PROXY_CONFIG,
    clientConnection: { kubeconfig: writeKubeconfig({ url, ca: cp.ca.cert, token }) },
    hostnameOverride: node.nodeName,
    clusterCIDR: node.podCidr,
  };
  const file = join(scratchDir("kube-proxy"), "config.json");
  writeFileSync(file, JSON.stringify(config));
  const service = node.addService(await tool("kube-proxy"), [`--config=${file}`]);

  return {
    service,
    /** The `address:port`s to which the node's firewall sends a Service's traffic, sorted. */
    async endpointsOf(name: string, namespace = "default"): Promise<string[]> {
      const { stdout } = await node.run("iptables-save", ["-t", "nat"]);
      const jumps = stdout.matchAll(new RegExp(`"${namespace}/${name}(?::\\S+)? -> (\\S+)"`, "g"));
      return [...jumps].map(([, endpoint]) => endpoint).sort();
    },
  };
}
