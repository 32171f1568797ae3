/**
 * Decides where a CONNECT goes. A node can write any address into its own Node, so an address never wins over what
 * others own: an IP address, a name in the cloud's DNS, or another Node's name.
 */
import { isIPv6 } from "node:net";
import type { HostPort } from "../../base/index.js";
import type { NodeSummary } from "./nodes.js";
import { EgressRefusal } from "./refusal.js";

export type Route = { kind: "tunnel"; node: string } | { kind: "direct"; address: HostPort };

/** What the cloud's DNS says of a name. */
export type DnsVerdict = "exists" | "absent" | "unknown";

const MAX_NAMED_CLAIMANTS = 3;

/** `parseHostPort` would take a Node's name such as `1001` for an IP address, as a URL does. */
export function parseTarget(text: string): HostPort | undefined {
  const [, ipv6, name, port] = /^(?:\[([0-9a-f:.]+)\]|([\w.-]{1,254})):([1-9]\d{0,4})$/.exec(text.toLowerCase()) ?? [];
  const host = name ?? (ipv6 && isIPv6(ipv6) ? ipv6 : undefined);
  return host && Number(port) <= 65_535 ? { host, port: Number(port) } : undefined;
}

/** Whether the claims on `host` rest only on what nodes wrote themselves. A Node's name is proved by its certificate. */
export function needsDns(host: string, claimants: NodeSummary[]): boolean {
  return claimants.length > 0 && !claimants.some(({ name }) => name === host);
}

/** `dns` matters only where `needsDns` holds. */
export function routeOf(target: HostPort, claimants: NodeSummary[], dns: DnsVerdict): Route | EgressRefusal {
  const { host, port } = target;
  const [node, rival] = claimants;
  const isAlias = needsDns(host, claimants);
  if (!node || (isAlias && dns === "exists")) return { kind: "direct", address: target };
  if (rival) {
    const names = claimants.map(({ name }) => name).sort();
    const listed = names.slice(0, MAX_NAMED_CLAIMANTS).join(", ");
    const message = `${names.length} Nodes claim the host name ${host} (${listed}); give each its own with kubelet's --hostname-override`;
    return new EgressRefusal("ambiguous", message);
  }
  if (isAlias && dns === "unknown") {
    const message = `Node ${node.name} claims the host name ${host}, and DNS does not say whether another machine has it; repair DNS, or make the host name the Node's name`;
    return new EgressRefusal("failed", message);
  }
  if (!node.usesTunnel) return { kind: "direct", address: { host: node.ip ?? host, port } };
  if (port === node.kubeletPort) return { kind: "tunnel", node: node.name };
  return new EgressRefusal(
    "forbidden",
    `a tunnel to node ${node.name} leads only to kubelet's port ${node.kubeletPort}`,
  );
}
