import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { codeOf, InputError, messageOf } from "../base/errors.js";
import { pause } from "../base/time.js";

export interface Handlers {
  request(message: IncomingMessage, response: ServerResponse): void;
  upgrade?(message: IncomingMessage, socket: Duplex, head: Buffer): void;
}

export interface Address {
  host: string;
  port: number;
  /** The flags that set them, for the error that says how to change them. */
  hostFlag: string;
  portFlag: string;
}

export interface Listener {
  /** Lets requests in progress finish, briefly. */
  close(): Promise<void>;
}

/** Longer than Go's 90 s, so that the client closes an idle connection first and never writes into a closed one. */
const IDLE_CONNECTION_MS = 120_000;
/** Enough for a write to get its answer, and well within what systemd and kubelet wait for a stop. */
const DRAIN = { longestMs: 3_000, stepMs: 20 };

export async function listen(server: Server, address: Address, handlers: Handlers): Promise<Listener> {
  const sockets = new Set<Socket>();
  server.keepAliveTimeout = IDLE_CONNECTION_MS;
  server.on("connection", (socket: Socket) => {
    sockets.add(socket);
    socket.once("close", () => sockets.delete(socket));
  });
  server.on("request", handlers.request);
  if (handlers.upgrade) {
    server.on("upgrade", (message: IncomingMessage, socket: Duplex, head: Buffer) => {
      if (message.headers.upgrade === "h2c" && !("encrypted" in socket)) declineUpgrade(server, message, socket, head);
      else handlers.upgrade?.(message, socket, head);
    });
  }
  await new Promise<void>((resolve, reject) => {
    server.on("error", (error) => reject(listenError(error, address)));
    server.listen(address.port, address.host, resolve);
  });
  return {
    async close() {
      server.close();
      for (let waited = 0; sockets.size > 0 && waited < DRAIN.longestMs; waited += DRAIN.stepMs) {
        server.closeIdleConnections();
        await pause(DRAIN.stepMs);
      }
      for (const socket of sockets) socket.destroy();
    },
  };
}

/**
 * Java's HTTP client and `curl --http2` offer HTTP/2 with an ordinary request. Node has taken the socket from its
 * parser by now, so it gets the request again without the offer.
 */
function declineUpgrade(server: Server, message: IncomingMessage, socket: Duplex, head: Buffer): void {
  const lines = Object.entries(message.headersDistinct).flatMap(([name, values = []]) =>
    name === "upgrade" ? [] : values.map((value) => `${name}: ${value}\r\n`),
  );
  const request = `${message.method} ${message.url} HTTP/${message.httpVersion}\r\n${lines.join("")}\r\n`;
  socket.unshift(Buffer.concat([Buffer.from(request, "latin1"), head]));
  server.emit("connection", socket);
}

function listenError(error: unknown, { host, port, hostFlag, portFlag }: Address): InputError {
  const code = codeOf(error);
  if (code === "EADDRINUSE") {
    return new InputError(
      `port ${port} on ${host} is in use`,
      `stop the program that has it, or choose another with ${portFlag}`,
    );
  }
  if (code === "EACCES")
    return new InputError(`this user may not listen on port ${port}`, `choose one above 1023 with ${portFlag}`);
  return new InputError(
    `cannot listen on ${host} (${code ?? messageOf(error)})`,
    `give ${hostFlag} an address of this machine`,
  );
}
