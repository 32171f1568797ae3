import { constants } from "node:crypto";
import type { Socket } from "node:net";
import { createServer, type Server, type TLSSocket } from "node:tls";
import type { Log } from "../base/index.js";
import { trustClients } from "../cloud/index.js";

export interface ServingTls {
  cert: string;
  key: string;
  clientCa: string;
}

/** A hub gives up after the same time. */
const HANDSHAKE_TIMEOUT_MS = 30_000;
/** Refusals are logged at most this often. Anyone can connect, and a wrong CA refuses every node at once. */
const LOG_INTERVAL_MS = 10_000;

/** Terminates mutual TLS for the gRPC port. The gRPC library cannot reload certificates or report refused clients. */
export class TlsAcceptor {
  private readonly server: Server;
  private loggedAt = Number.NEGATIVE_INFINITY;

  constructor(
    tls: ServingTls,
    private readonly log: Log,
    onVerified: (socket: TLSSocket) => void,
  ) {
    this.server = createServer({
      requestCert: true,
      // Node would drop the connection silently. `refuse` logs it first.
      rejectUnauthorized: false,
      ALPNProtocols: ["h2"],
      handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    });
    this.server.on("secureConnection", (socket) => (socket.authorized ? onVerified(socket) : this.refuse(socket)));
    this.server.on("tlsClientError", (_, socket) => socket.destroy());
    this.useTls(tls);
  }

  /** Applies to new connections only. */
  useTls({ cert, key, clientCa }: ServingTls): void {
    // Hubs never resume a session, and a ticket is slow to make and send because it holds the client's certificate.
    trustClients(this.server, { cert, key, ca: clientCa, secureOptions: constants.SSL_OP_NO_TICKET });
  }

  accept(socket: Socket): void {
    this.server.emit("connection", socket);
  }

  private refuse(socket: TLSSocket): void {
    if (performance.now() - this.loggedAt >= LOG_INTERVAL_MS) {
      this.loggedAt = performance.now();
      const claims = String(socket.getPeerCertificate()?.subject?.CN ?? "").slice(0, 300);
      const cause = claims ? String(socket.authorizationError) : "it has no certificate";
      this.log.warn({ from: socket.remoteAddress, claims, cause }, "a caller is refused; see --client-ca-file");
    }
    socket.destroy();
  }
}
