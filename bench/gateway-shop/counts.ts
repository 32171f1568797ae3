import { readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { type LabNode, mustRun } from "../../test/lab/index.js";

/** Sums over the nodes, in both directions. */
export interface Counts {
  /** What TCP carried. */
  bytes: number;
  packets: number;
  /** With the IP and TCP headers. */
  packetBytes: number;
  /** The hubs' own count, by verb and resource. */
  accounts: Record<string, number>;
}

const ETHERNET_HEADER_BYTES = 14;

/** The host's end of the node's cable. The site's own traffic takes another. */
function cableOf({ hostAddress }: LabNode): string {
  return Object.entries(networkInterfaces()).find(([, all]) => all.some(({ address }) => address === hostAddress))[0];
}

/** A virtual cable would otherwise carry up to 64 KB as one packet. */
export async function limitToRealPackets(node: LabNode): Promise<void> {
  const limit = (device: string) => ["link", "set", "dev", device, "gso_max_segs", "1"];
  await mustRun("ip", limit(cableOf(node)));
  const { code, stderr } = await node.run("ip", limit("eth0"));
  if (code !== 0) throw new Error(stderr);
}

export async function countsOf(nodes: LabNode[]): Promise<Counts> {
  const counts: Counts = { bytes: 0, packets: 0, packetBytes: 0, accounts: {} };
  for (const node of nodes) {
    const read = (name: string) => Number(readFileSync(`/sys/class/net/${cableOf(node)}/statistics/${name}`, "utf8"));
    const packets = read("rx_packets") + read("tx_packets");
    counts.bytes += node.link.bytes;
    counts.packets += packets;
    counts.packetBytes += read("rx_bytes") + read("tx_bytes") - packets * ETHERNET_HEADER_BYTES;
  }
  for (const { hub } of nodes) {
    const series = (await hub.metrics()).matchAll(
      /^edgehub_link_bytes_total.*verb="(.*?)".*resource="(.*?)".* (\d+)$/gm,
    );
    for (const [, verb, resource, bytes] of series)
      counts.accounts[`${verb} ${resource}`] = (counts.accounts[`${verb} ${resource}`] ?? 0) + Number(bytes);
  }
  return counts;
}

export function difference(after: Counts, before: Counts): Counts {
  const accounts = Object.entries(after.accounts).map(([name, bytes]) => [name, bytes - (before.accounts[name] ?? 0)]);
  return {
    bytes: after.bytes - before.bytes,
    packets: after.packets - before.packets,
    packetBytes: after.packetBytes - before.packetBytes,
    accounts: Object.fromEntries(accounts),
  };
}
