import { once } from "node:events";
import { type ClientHttp2Session, connect, type IncomingHttpHeaders } from "node:http2";
import type { Duplex } from "node:stream";
import type { TLSSocket } from "node:tls";
import { LRUCache } from "lru-cache";
import { race, sleep } from "../../base/index.js";
import {
  DETAIL_HEADER,
  finishWrites,
  REFUSED,
  TUNNEL,
  TUNNEL_SESSION,
  TunnelConnection,
} from "../../gateway-api/index.js";
import { Refusal, type UpgradeCall } from "../context.js";
import { EgressRefusal, NotConnected } from "./refusal.js";

/** A quiet connection is pinged this often, which is within the idle timeout of common load balancers. */
const CHECK_MS = 45_000;
/** A hub that has been silent for this long counts as not connected, though its open tunnels get more time. */
const SILENCE = { minMs: 5_000, roundTrips: 3, stepMs: 250 };
/** The limit for a hub that sends bytes, but no answer. */
const OPEN_MS = 25_000;
/** Each tunnel may hold a window of unread data. */
const MAX_TUNNELS = 1_024;
const MAX_REMEMBERED_NODES = 50_000;

interface Connected {
  session: ClientHttp2Session;
  connection: TunnelConnection;
}

/** The hubs whose connection for tunnels ends at this replica. */
export class ConnectedHubs {
  tunnels = 0;
  private readonly byNode = new Map<string, Connected>();
  private readonly leftAt = new LRUCache<string, number>({ max: MAX_REMEMBERED_NODES });
  private readonly startedAt = Date.now();

  get size(): number {
    return this.byNode.size;
  }

  /** The node is the one in the verified certificate. Its newer connection replaces an older one. */
  async accept({ peer: { node }, message, socket }: UpgradeCall): Promise<void> {
    if (message.headers.upgrade !== TUNNEL.protocol)
      throw new Refusal(REFUSED.malformed, `the upgrade must be to ${TUNNEL.protocol}`);
    const expiresAt = Date.parse((socket as TLSSocket).getPeerCertificate().valid_to);
    socket.setKeepAlive(false);
    socket.write(`HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ${TUNNEL.protocol}\r\n\r\n`);
    await finishWrites(socket);
    const session = connect("https://kubelet", { ...TUNNEL_SESSION, createConnection: () => socket });
    const connection = new TunnelConnection(session, socket, CHECK_MS);
    const expiry = setInterval(() => Date.now() > expiresAt && connection.close(), CHECK_MS);
    this.byNode.get(node)?.connection.close();
    this.byNode.set(node, { session, connection });
    connection.closed.addEventListener("abort", () => {
      clearInterval(expiry);
      this.byNode.delete(node);
      this.leftAt.set(node, connection.heardAt);
    });
  }

  /** Opens a tunnel to the node's kubelet. `signal` ends only the attempt. */
  async open(node: string, signal: AbortSignal): Promise<Duplex> {
    const hub = this.byNode.get(node);
    if (!hub) throw new NotConnected(this.leftAt.get(node) ?? this.startedAt, this.leftAt.has(node));
    const { session, connection } = hub;
    if (isLost(connection) || session.closed || session.destroyed) throw new NotConnected(connection.heardAt, true);
    if (connection.tunnels >= TUNNEL.maxPerNode)
      throw new EgressRefusal(
        "limit",
        `node ${node} has ${TUNNEL.maxPerNode} tunnels open; end an exec or port-forward`,
      );
    if (this.tunnels >= MAX_TUNNELS)
      throw new EgressRefusal("limit", `the gateway has ${MAX_TUNNELS} tunnels open; add a replica`);

    const stream = session.request({ ":method": "CONNECT", ":authority": "kubelet" });
    const tunnel = connection.tunnelOf(stream, () => connection.expectBytes());
    this.tunnels++;
    stream.once("close", () => this.tunnels--);
    connection.expectBytes();
    let answer: IncomingHttpHeaders | undefined;
    await race(signal, [
      async (waiting) => {
        [answer] = await once(stream, "response", { signal: waiting });
      },
      (waiting) => once(stream, "close", { signal: waiting }),
      async (waiting) => {
        for (let ms = 0; ms < OPEN_MS && !waiting.aborted && !isLost(connection); ms += SILENCE.stepMs)
          await sleep(SILENCE.stepMs, waiting);
      },
    ]).catch(() => {});
    if (Number(answer?.[":status"]) === 200) return tunnel;
    tunnel.destroy();
    if (!answer && (isLost(connection) || session.destroyed)) throw new NotConnected(connection.heardAt, true);
    const detail = new URLSearchParams(`d=${answer?.[DETAIL_HEADER] ?? "its hub opened no tunnel"}`).get("d");
    throw new EgressRefusal("failed", `node ${node}: ${detail}`);
  }
}

function isLost({ closed, silentMs, roundTripMs }: TunnelConnection): boolean {
  return closed.aborted || silentMs > Math.max(SILENCE.minMs, SILENCE.roundTrips * roundTripMs);
}
