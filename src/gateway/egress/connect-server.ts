/** Serves HTTP CONNECT, to the API server and to other replicas. */
import type { IncomingMessage, Server } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { Bag, Cancellation, messageOf, type Runtime } from "../../base/index.js";
import { joinStreams } from "../../gateway-api/index.js";
import { EgressRefusal, NotConnected, STATUSES } from "./refusal.js";

/** On a refusal between replicas: the fields of `NotConnected`. */
export const SINCE_HEADER = "edgehub-since";
export const EXACT_HEADER = "edgehub-since-exact";

/** A message may quote a Node or a hub, and must fit into one line of kubectl's error. */
const MAX_MESSAGE_LENGTH = 600;

/** Opens the connection to a CONNECT's target. `gone` aborts when the caller leaves, also after that. */
export type OpenTarget = (message: IncomingMessage, gone: AbortSignal) => Promise<Duplex>;

export function serveConnects(runtime: Runtime, server: Server, open: OpenTarget): void {
  const callers = new Bag<Socket>();
  server.on("request", (_, response) => response.writeHead(405, { allow: "CONNECT", connection: "close" }).end());
  server.on("connect", async (message, _, head) => {
    const { socket } = message;
    const gone = new Cancellation();
    const leave = (): void => void socket.destroy();
    const remove = callers.add(socket);
    socket.on("error", leave).once("end", leave).unshift(head);
    socket.once("close", () => {
      remove();
      gone.abort();
    });
    try {
      const target = await open(message, gone);
      if (!socket.destroyed) socket.off("end", leave).write("HTTP/1.1 200 OK\r\n\r\n");
      joinStreams(socket, target);
    } catch (error) {
      if (!socket.destroyed) socket.end(responseTo(error), leave);
    }
  });
  runtime.beforeStop(async () => {
    server.close();
    for (const socket of callers) socket.destroy();
  });
}

/** The API server passes on only the status line. */
function responseTo(error: unknown): string {
  const status = STATUSES[error instanceof EgressRefusal ? error.result : "failed"];
  const text = messageOf(error)
    .slice(0, MAX_MESSAGE_LENGTH)
    .replace(/[^ -~]/g, "?");
  const since =
    error instanceof NotConnected ? `${SINCE_HEADER}: ${error.since}\r\n${EXACT_HEADER}: ${error.isExact}\r\n` : "";
  return `HTTP/1.1 ${status} ${text}\r\n${since}Connection: close\r\nContent-Length: 0\r\n\r\n`;
}
