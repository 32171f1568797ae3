import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { type LabGateway, startGateway } from "../lab/gateway.js";
import { type ControlPlane, freePort, scratchDir, until } from "../lab/index.js";

export const TUNNEL_ANNOTATION = "edgehub.io/tunnel";

export function newSocketPath(): string {
  return join(scratchDir("egress"), "egress.sock");
}

/** One replica for each socket. Each asks all, itself included, as with a headless Service. */
export async function startEgressGateway(cp: ControlPlane, sockets: string[], hosts: string[] = []) {
  const keyFile = join(scratchDir("peer-key"), "key");
  writeFileSync(keyFile, `${randomBytes(32).toString("hex")}\n`);
  const peerPorts = await Promise.all(sockets.map(freePort));
  const args = (index: number) => [
    `--egress-socket=${sockets[index]}`,
    `--egress-peer-port=${peerPorts[index]}`,
    `--egress-peer-key-file=${keyFile}`,
    `--egress-peers=${peerPorts.map((port) => `127.0.0.1:${port}`)}`,
  ];
  return { gateway: await startGateway(cp, { replicas: sockets.length, args, hosts }), peerPorts, keyFile };
}

/** Waits until every replica has seen that many Nodes of each kind. Before that it would ask DNS, or dial a node. */
export async function untilRouted(gateway: LabGateway, counts: { tunnel?: number; direct?: number }): Promise<void> {
  for (const replica of gateway.replicas) {
    for (const [route, count] of Object.entries(counts)) {
      const isSeen = async () => (await replica.metric("edgehub_gateway_egress_nodes", { route })) === count;
      await until(isSeen, () => `${count} Nodes with the route ${route}:\n${replica.logs.slice(-3000)}`);
    }
  }
}
