/** Asks all replicas for a node's tunnel at once, so none has to know where the node is connected. */
import { setMaxListeners } from "node:events";
import type { Duplex } from "node:stream";
import { age, type HostPort } from "../../base/index.js";
import { TUNNEL } from "../../gateway-api/index.js";
import type { ConnectedHubs } from "./hubs.js";
import { PeerFailure, type Peers } from "./peers.js";
import { EgressRefusal, NotConnected } from "./refusal.js";

export interface Replicas {
  hubs: ConnectedHubs;
  peers: Peers;
  /** `--egress-peers`. */
  names: HostPort[];
}

export interface Opened {
  stream: Duplex;
  /** For the metrics. */
  route: "tunnel" | "peer" | "direct";
}

/** The first tunnel wins. A replica may still hold a dead connection of a node that has moved on. */
export async function findTunnel(
  { hubs, peers, names }: Replicas,
  node: string,
  unknownSince: string | undefined,
  gone: AbortSignal,
): Promise<Opened> {
  const asking = new AbortController();
  const { signal } = asking;
  setMaxListeners(0, signal);
  gone.addEventListener("abort", () => asking.abort());
  gone.throwIfAborted();
  const claim = (route: Opened["route"], stream: Duplex): Opened => {
    if (signal.aborted) stream.destroy();
    signal.throwIfAborted();
    asking.abort();
    return { stream, route };
  };
  const askPeer = async (replica: HostPort): Promise<Opened> => claim("peer", await peers.open(replica, node, signal));
  try {
    return await Promise.any([
      hubs.open(node, signal).then((stream) => claim("tunnel", stream)),
      ...names.map(async (name) => Promise.any((await peers.find(name, signal)).map(askPeer))),
    ]);
  } catch (error) {
    throw refusalOf(node, unknownSince, causesOf(error));
  }
}

function causesOf(error: unknown): unknown[] {
  return error instanceof AggregateError ? error.errors.flatMap(causesOf) : [error];
}

/** One refusal from those of all replicas. The node has been connected to none since the latest of their times. */
function refusalOf(name: string, unknownSince: string | undefined, causes: unknown[]): unknown {
  const other = causes.find((cause) => !(cause instanceof NotConnected || cause instanceof PeerFailure));
  const [latest] = causes.filter((cause) => cause instanceof NotConnected).sort((a, b) => b.since - a.since);
  if (other || !latest) return other;
  const failed = causes.find((cause) => cause instanceof PeerFailure);
  const time = `${new Date(latest.since).toISOString().replace(/\.\d+/, "")} (${age(latest.since)} ago)`;
  const parts = [
    `node ${name} has not been connected to the gateway since ${time}${latest.isExact ? "" : " or earlier"}`,
    failed && `it may be at a replica that cannot be asked (${failed.message})`,
    unknownSince && `its kubelet has been silent since ${unknownSince}`,
    !latest.isExact &&
      !unknownSince &&
      `if its hub no longer uses the gateway, remove the annotation ${TUNNEL.annotation}`,
  ];
  return new EgressRefusal("not_connected", parts.filter(Boolean).join("; "));
}
