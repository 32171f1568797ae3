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

/** As long as a hub waits. */
const HANDSHAKE_LIMIT_MS = 30_000;
/** Anyone can knock, and a wrong authority turns every node away at once. */
const LOG_GAP_MS = 10_000;

/** Mutual TLS for the gRPC port. gRPC's own cannot take new certificates from us, or say whom it turned away. */
export class Entrance {
  private readonly server: Server;
  private loggedAt = Number.NEGATIVE_INFINITY;

  constructor(
    tls: ServingTls,
    private readonly log: Log,
    admit: (socket: TLSSocket) => void,
  ) {
    this.server = createServer({
      requestCert: true,
      // Node would drop the connection without a word. It is refused below.
      rejectUnauthorized: false,
      ALPNProtocols: ["h2"],
      handshakeTimeout: HANDSHAKE_LIMIT_MS,
    });
    this.server.on("secureConnection", (socket) => (socket.authorized ? admit(socket) : this.refuse(socket)));
    this.server.on("tlsClientError", (_, socket) => socket.destroy());
    this.useTls(tls);
  }

  /** For connections from now on. Those that are open go on as they are. */
  useTls({ cert, key, clientCa }: ServingTls): void {
    // Hubs resume no sessions, and a ticket holds a copy of the client's certificate, which is slow to make and send.
    trustClients(this.server, { cert, key, ca: clientCa, secureOptions: constants.SSL_OP_NO_TICKET });
  }

  enter(socket: Socket): void {
    this.server.emit("connection", socket);
  }

  private refuse(socket: TLSSocket): void {
    if (performance.now() - this.loggedAt >= LOG_GAP_MS) {
      this.loggedAt = performance.now();
      const claims = String(socket.getPeerCertificate()?.subject?.CN ?? "").slice(0, 300);
      const cause = claims ? String(socket.authorizationError) : "it has no certificate";
      this.log.warn({ from: socket.remoteAddress, claims, cause }, "a caller is refused; see --client-ca-file");
    }
    socket.destroy();
  }
}
