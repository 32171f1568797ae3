import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { LIMITS, limitHit } from "./limits.js";

/** TLS wraps a connection in a second socket object, so a connection is identified by its addresses. */
function addressesOf({ remoteAddress, remotePort, localAddress }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localAddress}`;
}

/**
 * Bounds one port's connections that are not yet authenticated. Kubelet's next connection looks like any other, so a
 * full table closes its oldest connection and never refuses the newest.
 */
export class UnauthenticatedConnections {
  private readonly idle = new Map<string, Socket>();
  private readonly pending = new Map<string, Socket>();
  private readonly known = new WeakSet<Socket>();

  connected(socket: Socket): void {
    if (this.known.has(socket)) return;
    const addresses = addressesOf(socket);
    this.enter(this.idle, addresses, socket);
    socket.once("close", () => {
      for (const table of [this.idle, this.pending]) if (table.get(addresses) === socket) table.delete(addresses);
    });
  }

  /** Keeps a flood of idle connections from evicting this one before its response is sent. */
  requestStarted(socket: Socket, response?: ServerResponse): void {
    if (this.known.has(socket)) return;
    const addresses = addressesOf(socket);
    this.move(addresses, this.idle, this.pending);
    response?.once("close", () => this.move(addresses, this.pending, this.idle));
  }

  authenticated(socket: Socket): void {
    if (this.known.has(socket)) return;
    this.known.add(socket);
    for (const table of [this.idle, this.pending]) table.delete(addressesOf(socket));
  }

  private move(addresses: string, from: Map<string, Socket>, to: Map<string, Socket>): void {
    const socket = from.get(addresses);
    from.delete(addresses);
    if (socket) this.enter(to, addresses, socket);
  }

  private enter(table: Map<string, Socket>, addresses: string, socket: Socket): void {
    table.set(addresses, socket);
    for (const [oldest, evicted] of table) {
      if (table.size <= LIMITS.unauthenticated[table === this.idle ? "idle" : "pending"]) return;
      table.delete(oldest);
      evicted.destroy();
      limitHit.emit("strangers");
    }
  }
}
