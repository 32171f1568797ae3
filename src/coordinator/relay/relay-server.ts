import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { createServer, type Server } from "node:https";
import type { Socket } from "node:net";
import type { SecureContextOptions, TLSSocket } from "node:tls";
import { COLLECTOR, codeOf, type HostPort, messageOf, type Problems, sleep } from "../../base/index.js";
import { type Cloud, nodeNameOf, trustClients } from "../../cloud/index.js";
import type { Pool } from "../contract.js";

export interface RelayServerOptions {
  pool: Pool;
  ownLink: Pick<Cloud, "link" | "linkChanged" | "roundTripMs"> & {
    /** Connects to one of this hub's own API servers. `wanted` only chooses among them. */
    openTunnel(wanted: string, signal: AbortSignal): Promise<Socket>;
  };
  /** Returns how to connect to this hub's own collector, if it has one. */
  dialCollector(): ((signal: AbortSignal) => Promise<Socket>) | undefined;
  /** The serving certificate, and the authority of the nodes' certificates. It is called at each refresh. */
  tls(): Promise<{ cert?: string | undefined; key?: string | undefined; ca?: string | undefined }>;
  problems: Problems;
}

/** A hub needs two tunnels, and one more for each 100 watches and each exec. */
const MAX_TUNNELS_PER_NODE = 64;
/** Each tunnel takes two file descriptors, and this stays well under the usual limit of 1,024. */
const MAX_CONNECTIONS = 384;
/** The limit for a peer's TLS handshake, and again for its request. Both stay within the site. */
const HANDSHAKE_TIMEOUT_MS = 10_000;
/** Connecting to the server through a proxy takes up to four round trips, so the limit grows on a very slow link. */
const DIAL_TIMEOUT = { minMs: 60_000, roundTrips: 5 };
/** TCP keep-alive detects dead peers. An idle timeout would not do, because an exec may be quiet for long. */
const KEEP_ALIVE_MS = 30_000;
/** How often new certificates are applied, and a port that could not be opened is tried again. */
const REFRESH_MS = 1_000;
const NOT_A_MEMBER = "403 Not a node of this pool";
const NO_CERTIFICATE = "it has no serving certificate yet";
const UNAVAILABLE = "relay-unavailable";

/** An HTTP CONNECT proxy from offline peers to the leader's API servers and collector. It sees only encrypted bytes. */
export class RelayServer {
  refusals = 0;
  private readonly tunnels = new Map<Socket, { node: string; upstream?: Socket }>();
  private readonly sockets = new Set<Socket>();
  private closedBytes = 0;

  constructor(private readonly options: RelayServerOptions) {}

  get peers(): string[] {
    return [...new Set([...this.tunnels.values()].map(({ node }) => node))].sort();
  }

  /** The bytes that peers have sent and received over this hub's link. */
  get bytes(): number {
    return [...this.tunnels.values()].reduce((sum, { upstream }) => sum + bytesOn(upstream), this.closedBytes);
  }

  async run(address: HostPort, signal: AbortSignal): Promise<void> {
    const { ownLink, problems } = this.options;
    const unsubscribe = ownLink.linkChanged.add(() => {
      for (const socket of this.tunnels.keys()) socket.destroy();
    });
    const server = this.makeServer();
    let applied = "";
    while (!signal.aborted) {
      try {
        const tls = await this.secureOptions();
        if (`${tls.cert}${tls.ca}` !== applied) trustClients(server, tls);
        applied = `${tls.cert}${tls.ca}`;
        if (!server.listening) await once(server.listen(address), "listening");
        problems.clear(UNAVAILABLE);
      } catch (error) {
        const hint = codeOf(error)
          ? `free port ${address.port} of ${address.host}, or give --relay-address a free port on an address of this node`
          : "see the certificates in the status, or give --tls-cert-file and --relay-client-ca-file";
        const message = `this hub cannot relay its peers: ${messageOf(error)}`;
        // The serving certificate has problems of its own, which tell whether the wait needs attention.
        problems.report({
          code: UNAVAILABLE,
          message,
          hint,
          ...(messageOf(error) === NO_CERTIFICATE && { waiting: true }),
        });
      }
      await sleep(REFRESH_MS, signal);
    }
    unsubscribe();
    problems.clear(UNAVAILABLE);
    server.close();
    for (const socket of this.sockets) socket.destroy();
  }

  private async secureOptions(): Promise<SecureContextOptions & { ca: string }> {
    const { cert, key, ca } = await this.options.tls();
    if (!cert || !key) throw new Error(NO_CERTIFICATE);
    // Without a CA, Node would accept a client certificate from any public authority.
    if (!ca) throw new Error("it knows no authority to check their certificates against");
    return { cert, key, ca };
  }

  private makeServer(): Server {
    const limits = {
      handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
      headersTimeout: HANDSHAKE_TIMEOUT_MS,
      connectionsCheckingInterval: HANDSHAKE_TIMEOUT_MS,
    };
    const server = createServer({
      requestCert: true,
      rejectUnauthorized: true,
      keepAlive: true,
      keepAliveInitialDelay: KEEP_ALIVE_MS,
      ...limits,
    });
    server.maxConnections = MAX_CONNECTIONS;
    server.on("error", () => {});
    server.on("connection", (socket: Socket) => {
      this.sockets.add(socket);
      socket.once("close", () => this.sockets.delete(socket));
    });
    // A peer that only probes this port closes its connection before any certificate is judged.
    server.on("tlsClientError", (error, socket) => {
      if (codeOf(error) !== "ECONNRESET" || socket.authorizationError) this.refusals++;
    });
    server.on("request", (_, response) => response.writeHead(405, { allow: "CONNECT", connection: "close" }).end());
    server.on("connect", (message, socket, head) => void this.serveTunnel(message, socket as TLSSocket, head));
    return server;
  }

  private refusalOf(node: string): string | undefined {
    const { pool, ownLink } = this.options;
    const open = [...this.tunnels.values()].filter((tunnel) => tunnel.node === node).length;
    // A relay outlasts the pool's etcd, and its peer needs another tunnel for a heartbeat while the first is busy.
    const goesOn = open > 0 && pool.role === "pending";
    if (!goesOn && !pool.hasMember(node)) return NOT_A_MEMBER;
    if ((!goesOn && pool.role !== "leader") || ownLink.link.state !== "online") return "503 Not the leader";
    return open < MAX_TUNNELS_PER_NODE ? undefined : `429 Over ${MAX_TUNNELS_PER_NODE} tunnels`;
  }

  private async open(target: string, signal: AbortSignal): Promise<Socket | undefined> {
    const { ownLink, dialCollector } = this.options;
    const isCollector = target === `${COLLECTOR.host}:${COLLECTOR.port}`;
    return isCollector ? dialCollector()?.(signal) : ownLink.openTunnel(target, signal);
  }

  private async serveTunnel(message: IncomingMessage, socket: TLSSocket, head: Buffer): Promise<void> {
    socket.on("error", () => socket.destroy());
    const refuse = (status: string): void => {
      this.refusals++;
      socket.end(`HTTP/1.1 ${status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n`, () => socket.destroy());
    };
    const node = socket.authorized ? nodeNameOf(socket.getPeerCertificate()) : undefined;
    if (!node) return refuse(NOT_A_MEMBER);
    const refusal = this.refusalOf(node);
    if (refusal) return refuse(refusal);

    const tunnel: { node: string; upstream?: Socket } = { node };
    const closed = new AbortController();
    this.tunnels.set(socket, tunnel);
    socket.once("close", () => {
      this.tunnels.delete(socket);
      this.closedBytes += bytesOn(tunnel.upstream);
      tunnel.upstream?.destroy();
      closed.abort();
    });
    const timeoutMs = Math.max(DIAL_TIMEOUT.minMs, DIAL_TIMEOUT.roundTrips * this.options.ownLink.roundTripMs);
    const timer = setTimeout(() => closed.abort(), timeoutMs);
    const upstream = await this.open(message.url ?? "", closed.signal).catch(() => undefined);
    clearTimeout(timer);
    if (!upstream) return refuse("502 The server cannot be reached");
    tunnel.upstream = upstream;
    upstream.on("error", () => socket.destroy());
    upstream.once("close", () => socket.end(() => socket.destroy()));
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    upstream.write(head);
    socket.pipe(upstream).pipe(socket);
  }
}

function bytesOn(socket: Socket | undefined): number {
  return socket ? socket.bytesRead + socket.bytesWritten : 0;
}
