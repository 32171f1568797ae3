import type { IncomingMessage, ServerResponse } from "node:http";
import { messageOf } from "../base/errors.js";

export interface Reply {
  status?: number;
  contentType?: string;
  body: string | Buffer;
}

/** By method and path, such as `GET /v1/status`. */
export type Routes = Map<string, (message: IncomingMessage) => Reply | Promise<Reply>>;

export function jsonReply(value: unknown, status = 200): Reply {
  return { status, contentType: "application/json", body: `${JSON.stringify(value)}\n` };
}

export async function serveManagement(
  routes: Routes,
  message: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const method = message.method === "HEAD" ? "GET" : message.method;
  const route = routes.get(`${method} ${message.url?.split("?")[0]}`);
  let reply: Reply = { status: 404, body: `no such route; there are: ${[...routes.keys()].join(", ")}\n` };
  try {
    if (route) reply = await route(message);
  } catch (error) {
    reply = { status: 500, body: `${messageOf(error)}\n` };
  }
  response.writeHead(reply.status ?? 200, {
    "content-type": reply.contentType ?? "text/plain; charset=utf-8",
    "x-content-type-options": "nosniff",
  });
  response.end(reply.body);
}
