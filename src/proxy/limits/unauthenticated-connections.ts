import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { LIMITS, limitHit } from "./limits.js";

/** TLS wraps a connection in another socket, and only its ends show that the two are one. */
function endsOf({ remoteAddress, remotePort, localAddress }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localAddress}`;
}

/**
 * One port's connections that count for no identity yet. Kubelet's next one looks like any other, so a full table
 * closes its oldest and never refuses the newest.
 */
export class UnauthenticatedConnections {
  private readonly silent = new Map<string, Socket>();
  private readonly asking = new Map<string, Socket>();
  private readonly known = new WeakSet<Socket>();

  connected(socket: Socket): void {
    if (this.known.has(socket)) return;
    const ends = endsOf(socket);
    this.enter(this.silent, ends, socket);
    socket.once("close", () => {
      for (const table of [this.silent, this.asking]) if (table.get(ends) === socket) table.delete(ends);
    });
  }

  /** Keeps a flood of silent connections from closing this one before its answer. */
  asked(socket: Socket, response?: ServerResponse): void {
    if (this.known.has(socket)) return;
    const ends = endsOf(socket);
    this.move(ends, this.silent, this.asking);
    response?.once("close", () => this.move(ends, this.asking, this.silent));
  }

  identified(socket: Socket): void {
    if (this.known.has(socket)) return;
    this.known.add(socket);
    for (const table of [this.silent, this.asking]) table.delete(endsOf(socket));
  }

  private move(ends: string, from: Map<string, Socket>, to: Map<string, Socket>): void {
    const socket = from.get(ends);
    from.delete(ends);
    if (socket) this.enter(to, ends, socket);
  }

  private enter(table: Map<string, Socket>, ends: string, socket: Socket): void {
    table.set(ends, socket);
    for (const [oldest, displaced] of table) {
      if (table.size <= LIMITS.strangers[table === this.silent ? "silent" : "asking"]) return;
      table.delete(oldest);
      displaced.destroy();
      limitHit.emit("strangers");
    }
  }
}
