/**
 * Handles requests with an `Upgrade` header. They take the same pipeline as all others, and only their response
 * differs.
 */
import { type IncomingMessage, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { parseRequest } from "../../kube/index.js";

const upgrades = new WeakSet<IncomingMessage>();

/** Whether this request may be answered with a 101. Its connection then carries no further request. */
export function isUpgrade(message: IncomingMessage): boolean {
  return upgrades.has(message);
}

/** Turns each request with an `Upgrade` header into a `request` event of the server. */
export function emitUpgradesAsRequests(server: Server): void {
  server.on("upgrade", (message: IncomingMessage, _socket: unknown, head: Buffer) => {
    const { socket } = message;
    const destroy = (): void => void socket.destroy();
    const dispatch = (): void => {
      if (socket.destroyed) return;
      const earlier = responseOn(socket);
      if (earlier) return void earlier.once("close", dispatch);
      if (mayUpgrade(message)) return void server.emit("request", message, responseTo(message));
      socket.off("error", destroy);
      decline(server, message);
    };
    socket.on("error", destroy).unshift(head);
    dispatch();
  });
}

/** The response that currently owns the connection. */
export function responseOn(socket: object): ServerResponse | undefined {
  return (socket as { _httpMessage?: ServerResponse | null })._httpMessage ?? undefined;
}

/** The API server ignores the header on any other request. Java's HTTP client and curl offer h2c with every one. */
function mayUpgrade({ method = "", url = "", headers }: IncomingMessage): boolean {
  const protocol = headers.upgrade?.toLowerCase();
  if (protocol === "h2c" || Number(headers["content-length"]) > 0) return false;
  const request = parseRequest(method, url);
  if (request.kind !== "resource") return request.kind !== "document";
  return request.verb === "watch" ? protocol === "websocket" : !["", "status"].includes(request.subresource);
}

/** Node creates no response for an upgrade, and stops managing its socket. This response closes with the socket. */
function responseTo(message: IncomingMessage): ServerResponse {
  const { socket } = message;
  const response = new ServerResponse(message);
  upgrades.add(message);
  response.shouldKeepAlive = false;
  response.assignSocket(socket);
  response.once("finish", () => socket.destroySoon());
  socket.on("drain", () => response.emit("drain"));
  socket.once("end", () => response.statusCode === 101 || socket.destroy());
  return response;
}

/**
 * Ignores the upgrade. Node has already detached its parser, so the request is replayed to a new one without the
 * header.
 */
function decline(server: Server, message: IncomingMessage): void {
  const socket: Socket = message.socket;
  const lines = Object.entries(message.headersDistinct).flatMap(([name, values = []]) =>
    name === "upgrade" ? [] : values.map((value) => `${name}: ${value}\r\n`),
  );
  const request = `${message.method} ${message.url} HTTP/${message.httpVersion}\r\n${lines.join("")}\r\n`;
  socket.unshift(Buffer.from(request, "latin1"));
  server.emit("encrypted" in socket ? "secureConnection" : "connection", socket);
}
