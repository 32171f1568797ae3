import { leaseOf } from "../hub/kubelet-requests.js";
import { type ControlPlane, freePort } from "../lab/index.js";

export const DELEGATED = "openyurt.io/delegate-heartbeat";

/** The flags of a hub that relays its peers while it leads. */
export async function relayFlags(cp: ControlPlane, host = "127.0.0.1"): Promise<string[]> {
  const { certFile, keyFile } = await cp.ca.issue({ commonName: "hub", hosts: [host] });
  return [
    `--relay-address=${host}:${await freePort()}`,
    `--tls-cert-file=${certFile}`,
    `--tls-private-key-file=${keyFile}`,
  ];
}

/** The node's heartbeat as the cloud has it. */
export async function heartbeatOf(cp: ControlPlane, nodeName: string): Promise<{ at: number; delegated: boolean }> {
  const { metadata, spec } = await cp.admin.get(leaseOf(nodeName));
  return { at: Date.parse(spec.renewTime), delegated: metadata.annotations?.[DELEGATED] === "true" };
}
