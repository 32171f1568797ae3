/** Opens an HTTP port, with the limits on connections and headers that all of the hub's ports share. */
import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { codeOf, InputError, messageOf, sleep } from "../../base/index.js";
import { failure } from "../../kube/index.js";
import { headersTooLarge, LIMITS, limitHit } from "../limits/limits.js";
import { UnauthenticatedConnections } from "../limits/unauthenticated-connections.js";
import type { EarlyPort } from "./early-port.js";
import { answerAndClose, failureResponse } from "./failures.js";
import type { Stalls } from "./stalls.js";
import { emitUpgradesAsRequests, responseOn } from "./upgrade.js";

export interface Handlers {
  /** `arrivedAt` is the earliest time at which it may have been sent, on the monotonic clock. */
  request(message: IncomingMessage, response: ServerResponse, arrivedAt: number): void;
  /** Whether `request` can answer with a 101. If not, an `Upgrade` header is ignored. */
  takesUpgrades?: boolean;
}

export interface ListenAddress {
  host: string;
  port: number;
  /** The flags that set them, for the error that says how to change them. */
  hostFlag: string;
  portFlag: string;
  /** Set if the port is already open. */
  early?: EarlyPort | undefined;
}

export interface Listener {
  /** Lets requests in progress finish, briefly. */
  close(): Promise<void>;
}

/** Longer than Go's 90 s, so that the client closes an idle connection first and never writes into a closed one. */
const IDLE_CONNECTION_MS = 120_000;
/** Enough for a write to get its answer, and well within what systemd and kubelet wait for a stop. */
const DRAIN = { maxMs: 3_000, stepMs: 20 };
/**
 * Each step of a request listens for its end, and a pipe adds several listeners. Past 10, Node would warn of a leak.
 */
const MAX_LISTENERS = 32;

export async function listen(
  server: Server,
  address: ListenAddress,
  handlers: Handlers,
  unauthenticated = new UnauthenticatedConnections(),
  stalls?: Stalls,
): Promise<Listener> {
  const sockets = new Set<Socket>();
  // Node silently drops headers past `maxHeadersCount`, even `Host`. With no maximum, admission sees them all.
  Object.assign(server, { maxHeaderSize: LIMITS.headerBytes, maxHeadersCount: 0 });
  server.keepAliveTimeout = IDLE_CONNECTION_MS;
  server.on("connection", (socket: Socket) => {
    if (sockets.has(socket)) return;
    sockets.add(socket);
    unauthenticated.connected(socket);
    socket.once("close", () => sockets.delete(socket));
  });
  server.on("clientError", refuseInvalidHttp);
  server.on("request", (message: IncomingMessage, response: ServerResponse) => {
    response.setMaxListeners(MAX_LISTENERS);
    const arrivedAt = address.early?.takeWaitingSince(message.socket) ?? stalls?.earliestArrival() ?? performance.now();
    const start = (): void => {
      unauthenticated.requestStarted(message.socket, response);
      handlers.request(message, response, arrivedAt);
    };
    if (response.socket) start();
    else awaitTurn(message.socket, response, start);
  });
  if (handlers.takesUpgrades) emitUpgradesAsRequests(server);
  await new Promise<void>((resolve, reject) => {
    server.on("error", (error) => reject(listenError(error, address)));
    if (address.early) address.early.handTo(server, resolve);
    else server.listen(address.port, address.host, resolve);
  });
  return {
    async close() {
      server.close();
      for (let waited = 0; sockets.size > 0 && waited < DRAIN.maxMs; waited += DRAIN.stepMs) {
        server.closeIdleConnections();
        await sleep(DRAIN.stepMs);
      }
      for (const socket of sockets) socket.destroy();
    },
  };
}

/** How many requests on each connection wait behind the one that is being answered. */
const waiting = new WeakMap<Socket, number>();

/**
 * Starts a pipelined request when its turn comes. Node never tells a queued response that its client has gone, so work
 * that began earlier would never end.
 */
function awaitTurn(socket: Socket, response: ServerResponse, start: () => void): void {
  if (socket.destroyed) return;
  const count = (waiting.get(socket) ?? 0) + 1;
  waiting.set(socket, count);
  response.once("socket", () => {
    waiting.set(socket, (waiting.get(socket) ?? 1) - 1);
    // Node is still in the middle of handing the socket over.
    process.nextTick(() => socket.destroyed || start());
  });
  if (count <= LIMITS.pipelined) return;
  limitHit.emit("pipelined");
  socket.destroy();
}

/** Answers invalid HTTP with a Status. Node's default is a bare status line, which tells the client nothing. */
function refuseInvalidHttp(error: Error, socket: Duplex): void {
  // This is also called for whatever the client sends after the error.
  if (socket.writableEnded) return;
  const code = codeOf(error) ?? "";
  const isAnswering = responseOn(socket)?.headersSent;
  const isHttp = code.startsWith("HPE_") || code === "ERR_HTTP_REQUEST_TIMEOUT";
  if (!isHttp || isAnswering || !socket.writable) return void socket.destroy();
  let status = failure(400, `the request is not valid HTTP/1.1 (${code})`);
  if (code === "ERR_HTTP_REQUEST_TIMEOUT") status = failure(408, "the request did not arrive in time");
  if (code === "HPE_HEADER_OVERFLOW") status = headersTooLarge().status;
  answerAndClose(socket, failureResponse(status));
}

export function listenError(error: unknown, { host, port, hostFlag, portFlag }: ListenAddress): InputError {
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
