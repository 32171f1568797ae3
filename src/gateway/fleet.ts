/** Carries a hub's connection to the collector. The hub's own TLS runs inside, so the collector sees the node itself. */
import type { Socket } from "node:net";
import { pipeline } from "node:stream/promises";
import { messageOf, parseHostPort } from "../base/index.js";
import { dialTcp } from "../cloud/index.js";
import { PATHS, REFUSED } from "../gateway-api/index.js";
import { type GatewayContext, Refusal, type StreamCall } from "./context.js";

/** The collector is in the same cluster, and a hub waits 30 s for its first reply. */
const DIAL_TIMEOUT_MS = 10_000;

export function addFleetRoute({ settings, routes }: GatewayContext): void {
  const address = parseHostPort(settings["collector-addr"]);
  /** A hub needs one connection, so a node's new one ends its last. */
  const open = new Map<string, AbortController>();

  async function serve({ peer, stream, signal }: StreamCall): Promise<void> {
    if (!address) throw new Refusal(REFUSED.unknownPath, "it has no --collector-addr");
    const own = new AbortController();
    open.get(peer.node)?.abort();
    open.set(peer.node, own);
    signal.addEventListener("abort", () => {
      own.abort();
      if (open.get(peer.node) === own) open.delete(peer.node);
    });
    const timer = setTimeout(() => own.abort(), DIAL_TIMEOUT_MS);
    const socket: Socket = await dialTcp(address, own.signal)
      .catch((error) =>
        Promise.reject(new Refusal(REFUSED.unsent, `it cannot reach the collector: ${messageOf(error)}`)),
      )
      .finally(() => clearTimeout(timer));
    stream.respond({ ":status": 200 });
    stream.pipe(socket);
    await pipeline(socket, stream);
  }
  routes.streams.set(`POST ${PATHS.collector}`, serve);
}
