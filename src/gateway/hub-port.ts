/** The port for hubs. It accepts only nodes' certificates, and passes each request to its route. */
import { constants as crypto } from "node:crypto";
import { once } from "node:events";
import { createServer as createHttp1Server, type IncomingMessage, STATUS_CODES } from "node:http";
import {
  type IncomingHttpHeaders,
  performServerHandshake,
  type ServerHttp2Session,
  type ServerHttp2Stream,
} from "node:http2";
import type { Socket } from "node:net";
import { createServer, type TLSSocket } from "node:tls";
import { Cancellation, messageOf, sleep } from "../base/index.js";
import { destroySoon, nodeNameOf, trustClients } from "../cloud/index.js";
import { DETAIL_HEADER, PROTOCOL_VERSION, REFUSED, VERSIONS_HEADER } from "../gateway-api/index.js";
import { isDnsSubdomain } from "../kube/index.js";
import { listenError } from "../proxy/index.js";
import { type GatewayContext, type Peer, Refusal } from "./context.js";

/** A handshake takes two round trips, and a hub on a very slow link waits as long. */
const HANDSHAKE_TIMEOUT_MS = 30_000;
/** Every hub connects at once after a restart. In a longer queue they would time out, so the rest must retry. */
const BACKLOG = 1_024;
/** A hub needs one connection for each 250 watches, and one for each exec and each tunnel. */
const MAX_CONNECTIONS_PER_NODE = 256;
/**
 * A connection that was silent for one check is pinged, and is closed after `checks` in a row. On a slow link the ping
 * may wait behind a download, so the limit grows by one check for each `bytes` that were sent meanwhile.
 */
const SILENT = { checkMs: 15_000, checks: 3, maxChecks: 40, bytes: 32 * 1024 };
/** The kernel finds dead upgraded connections. Each of its probes costs the link two packets. */
const KEEP_ALIVE_MS = 120_000;
/** Refusals are logged at most this often. Anyone can connect, and a wrong CA refuses every node at once. */
const LOG_INTERVAL_MS = 10_000;
/** At a stop, requests in progress get this long for their answers. */
const DRAIN_MS = 1_000;
const SESSION = { maxSessionMemory: 32, settings: { maxConcurrentStreams: 250, initialWindowSize: 256 * 1024 } };

interface Connected {
  peer: Peer;
  session?: ServerHttp2Session;
  /** The byte counts when the hub was last heard, and the checks since. */
  heard?: { read: number; written: number; checks: number };
}

export class HubPort {
  private readonly sockets = new Map<Socket, Connected>();
  private readonly perNode = new Map<string, number>();
  private readonly http1 = createHttp1Server();
  private readonly closedBytes = { sent: 0, received: 0 };
  private readonly refusals = new Map<string, number>();
  private loggedAt = Number.NEGATIVE_INFINITY;

  constructor(private readonly gateway: GatewayContext) {
    this.http1.on("request", (_, response) => response.writeHead(REFUSED.unknownPath, { connection: "close" }).end());
    this.http1.on("upgrade", (message, _, head) => void this.serveUpgrade(message, head));
    const { metrics } = gateway;
    metrics.gauge("edgehub_gateway_hubs", "Nodes that are connected.", () => this.perNode.size);
    metrics.gauge("edgehub_gateway_connections", "Their connections.", () => this.sockets.size);
    metrics.counter(
      "edgehub_gateway_hub_bytes_total",
      "Bytes exchanged with hubs, without TLS.",
      () => Object.entries(this.bytes()).map(([direction, bytes]) => [{ direction }, bytes]),
      ["direction"],
    );
    metrics.counter(
      "edgehub_gateway_refusals_total",
      "Connections and requests that the gateway itself refused.",
      () => [...this.refusals].map(([reason, total]) => [{ reason }, total]),
      ["reason"],
    );
  }

  async open(): Promise<void> {
    const { settings, tls, runtime } = this.gateway;
    const server = createServer({
      requestCert: true,
      // Node would drop the connection silently. `accept` logs it first.
      rejectUnauthorized: false,
      ALPNProtocols: ["h2", "http/1.1"],
      handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
      noDelay: true,
    });
    // Hubs never resume a session, so a ticket would only cost them bytes.
    const useKeys = (): void => trustClients(server, { ...tls.current, secureOptions: crypto.SSL_OP_NO_TICKET });
    useKeys();
    let { ca } = tls.current;
    tls.changed.add(() => {
      useKeys();
      // New requests then need a new handshake, which a certificate from a removed CA fails.
      for (const [socket, { session }] of tls.current.ca === ca ? [] : this.sockets) {
        if (session) session.close();
        else this.drop(socket);
      }
      ca = tls.current.ca;
    });
    server.on("secureConnection", (socket) => this.accept(socket));
    server.on("tlsClientError", (_, socket) => socket.destroy());
    const [host, port] = [settings["bind-address"], settings.port];
    await once(server.listen({ ...(host && { host }), port, backlog: BACKLOG }), "listening").catch((error) => {
      throw listenError(error, { host: host || "this machine", port, hostFlag: "--bind-address", portFlag: "--port" });
    });
    server.on("error", (error) => runtime.log.warn({ cause: error.message }, "a connection could not be accepted"));
    runtime.start("silent connections", (signal) => this.closeSilent(signal));
    runtime.beforeStop(async () => {
      server.close();
      for (const { session } of this.sockets.values()) session?.close();
      if (this.sockets.size > 0) await sleep(DRAIN_MS);
      for (const socket of this.sockets.keys()) this.drop(socket);
    });
  }

  private accept(socket: TLSSocket): void {
    socket.on("error", () => {});
    const certificate = socket.getPeerCertificate() ?? {};
    const node = socket.authorized ? nodeNameOf(certificate) : undefined;
    const open = this.perNode.get(node ?? "") ?? 0;
    if (!node || !isDnsSubdomain(node) || open >= MAX_CONNECTIONS_PER_NODE) {
      const claims = String(certificate.subject?.CN ?? "").slice(0, 300);
      const fault = socket.authorized
        ? "it is not a node's"
        : claims
          ? String(socket.authorizationError)
          : "it has none";
      const cause = open > 0 ? `it has ${open} connections` : `its certificate: ${fault}; see --client-ca-file`;
      this.noteRefusal(open > 0 ? REFUSED.tooMany : REFUSED.notANode, { from: socket.remoteAddress, claims, cause });
      socket.destroy();
      return;
    }
    const peer = {
      node,
      expiresAt: Date.parse(certificate.valid_to),
      groups: [certificate.subject.O ?? []].flat(),
      address: socket.remoteAddress ?? "",
    };
    const connected: Connected = { peer };
    this.sockets.set(socket, connected);
    this.perNode.set(node, open + 1);
    socket.once("close", () => {
      this.sockets.delete(socket);
      this.closedBytes.sent += socket.bytesWritten;
      this.closedBytes.received += socket.bytesRead;
      const left = (this.perNode.get(node) ?? 1) - 1;
      if (left > 0) this.perNode.set(node, left);
      else this.perNode.delete(node);
    });
    if (socket.alpnProtocol !== "h2")
      return void this.http1.emit("connection", socket.setKeepAlive(true, KEEP_ALIVE_MS));
    connected.session = performServerHandshake(socket, SESSION);
    connected.session.on("error", () => {});
    connected.session.on("stream", (stream, headers) => void this.serveStream(connected, stream, headers));
  }

  private async serveStream(from: Connected, stream: ServerHttp2Stream, headers: IncomingHttpHeaders): Promise<void> {
    const signal = new Cancellation();
    stream.on("error", () => {}).once("close", () => signal.abort());
    try {
      const route = this.gateway.routes.streams.get(`${headers[":method"]} ${headers[":path"]?.split("?")[0]}`);
      await checked(from, route)({ peer: from.peer, stream, headers, signal });
    } catch (error) {
      if (signal.aborted || stream.closed || stream.destroyed) return;
      if (stream.headersSent) return void setImmediate(() => stream.destroy(new Error(messageOf(error))));
      const refusal = this.refusalFor(from.peer, error);
      stream.respond({ ":status": refusal.status, ...refusalHeaders(refusal) }, { endStream: true });
      stream.removeAllListeners("readable").resume();
    }
  }

  private async serveUpgrade(message: IncomingMessage, head: Buffer): Promise<void> {
    const { socket } = message;
    const from = this.sockets.get(socket);
    if (!from) return;
    const signal = new Cancellation();
    socket.once("close", () => signal.abort()).unshift(head);
    const sentBefore = socket.bytesWritten;
    try {
      const route = this.gateway.routes.upgrades.get(/^\/[^/?]*\/[^/?]*/.exec(message.url ?? "")?.[0] ?? "");
      await checked(from, route)({ peer: from.peer, message, socket, signal });
    } catch (error) {
      if (signal.aborted || socket.bytesWritten > sentBefore) return void socket.destroy();
      const refusal = this.refusalFor(from.peer, error);
      const body = `the gateway: ${refusal.message}\n`;
      const headers = { ...refusalHeaders(refusal), connection: "close", "content-length": Buffer.byteLength(body) };
      const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
      socket.write(`HTTP/1.1 ${refusal.status} ${STATUS_CODES[refusal.status]}\r\n${lines.join("")}\r\n${body}`);
      socket.destroySoon();
    }
  }

  private refusalFor({ node }: Peer, error: unknown): Refusal {
    const refusal = error instanceof Refusal ? error : new Refusal(REFUSED.interrupted, messageOf(error));
    this.noteRefusal(refusal.status, { node, cause: refusal.message });
    return refusal;
  }

  private noteRefusal(status: number, fields: object): void {
    const reason = Object.entries(REFUSED).find(([, known]) => known === status)?.[0] ?? "other";
    this.refusals.set(reason, (this.refusals.get(reason) ?? 0) + 1);
    if (performance.now() - this.loggedAt < LOG_INTERVAL_MS) return;
    this.loggedAt = performance.now();
    this.gateway.runtime.log.warn({ reason, ...fields }, "a caller is refused");
  }

  private async closeSilent(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await sleep(SILENT.checkMs, signal);
      for (const [socket, connected] of this.sockets) {
        const { session, heard } = connected;
        if (!session || session.destroyed) continue;
        if (heard?.read !== socket.bytesRead) {
          connected.heard = { read: socket.bytesRead, written: socket.bytesWritten, checks: 0 };
          continue;
        }
        if (++heard.checks === 1) session.ping(() => {});
        const limit = SILENT.checks + Math.floor((socket.bytesWritten - heard.written) / SILENT.bytes);
        if (heard.checks >= Math.min(limit, SILENT.maxChecks)) this.drop(socket);
      }
    }
  }

  private drop(socket: Socket): void {
    const session = this.sockets.get(socket)?.session;
    if (session) destroySoon(session);
    setImmediate(() => socket.destroy());
  }

  private bytes(): { sent: number; received: number } {
    const total = { ...this.closedBytes };
    for (const socket of this.sockets.keys()) {
      total.sent += socket.bytesWritten;
      total.received += socket.bytesRead;
    }
    return total;
  }
}

/** As at the API server, a certificate must be valid at each request, and not only at the handshake. */
function checked<Route>({ peer: { expiresAt } }: Connected, route: Route | undefined): Route {
  if (Date.now() > expiresAt) throw new Refusal(REFUSED.notANode, "the node's certificate has expired");
  if (!route) throw new Refusal(REFUSED.unknownPath, `no such route; this gateway speaks ${PROTOCOL_VERSION}`);
  return route;
}

function refusalHeaders({ message }: Refusal): Record<string, string> {
  const detail = encodeURIComponent(Buffer.from(message.slice(0, 500)).toString());
  return { [VERSIONS_HEADER]: PROTOCOL_VERSION, [DETAIL_HEADER]: detail };
}
