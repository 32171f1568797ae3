/** Routes the requests of the management port. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { messageOf } from "../../base/index.js";
import { StatusError } from "../../kube/index.js";

export interface Reply {
  status?: number;
  contentType?: string;
  headers?: Record<string, string>;
  body: string | Buffer;
}

/** `params` are the path segments that match the pattern's `{braces}`. */
export type Route = (message: IncomingMessage, params: string[]) => Reply | Promise<Reply>;

/** By method and path, such as `GET /v1/status` or `POST /pods/{name}`. */
export type Routes = Map<string, Route>;

/** Thrown to end a request with this status and one line of text. */
export class RouteError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** A parameter must be a valid object name, so that no route gets `..` or an escape. */
const PARAM = /^[a-z0-9][a-z0-9.-]{0,252}$/;

export function jsonReply(value: unknown, status = 200): Reply {
  return { status, contentType: "application/json", body: `${JSON.stringify(value)}\n` };
}

export async function serveManagement(
  routes: Routes,
  message: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const reply = await replyTo(routes, message).catch(
    (error): Reply => ({ status: statusFor(error), body: `${messageOf(error)}\n` }),
  );
  response.writeHead(reply.status ?? 200, {
    ...reply.headers,
    "content-type": reply.contentType ?? "text/plain; charset=utf-8",
    "x-content-type-options": "nosniff",
  });
  response.end(reply.body);
}

async function replyTo(routes: Routes, message: IncomingMessage): Promise<Reply> {
  const method = message.method === "HEAD" ? "GET" : message.method;
  const asked = `${method} ${message.url?.split("?")[0]}`.split("/");
  for (const [pattern, route] of routes) {
    const parts = pattern.split("/");
    const isParam = (index: number): boolean => parts[index]?.startsWith("{") ?? false;
    const fits = (part: string, index: number): boolean => (isParam(index) ? PARAM.test(part) : part === parts[index]);
    if (parts.length !== asked.length || !asked.every(fits)) continue;
    const params = asked.filter((_, index) => isParam(index));
    return route(message, params);
  }
  throw new RouteError(404, `no such route; there are: ${[...routes.keys()].join(", ")}`);
}

function statusFor(error: unknown): number {
  if (error instanceof StatusError) return error.status.code;
  return error instanceof RouteError ? error.status : 500;
}
