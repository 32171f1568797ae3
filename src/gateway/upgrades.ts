/** Forwards upgraded connections, such as a pod's `kubectl exec`. Their bytes pass unchanged. */
import { request as httpRequest, type IncomingMessage } from "node:http";
import { request as httpsRequest } from "node:https";
import type { Socket } from "node:net";
import { readAll } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { CALLER_HEADER, PATHS, REFUSED } from "../gateway-api/index.js";
import { Refusal, type UpgradeCall } from "./context.js";
import { OWN_IDENTITY, type Upstream } from "./upstream.js";

/** For a node's pods together, and as many for the node. Each takes a connection at both ends. */
const MAX_UPGRADES = 32;

/** `link` gives the link to use. Upgrades have one of their own, so that they cannot take the connections of watches. */
export function upgradeRoute(link: () => Cloud, upstream: Upstream): (call: UpgradeCall) => Promise<void> {
  const open = new Map<string, number>();
  return async (call) => {
    const key = `${call.peer.node} ${call.message.headers[CALLER_HEADER] === "node"}`;
    const count = open.get(key) ?? 0;
    if (count >= MAX_UPGRADES)
      throw new Refusal(REFUSED.tooMany, `this node has ${count} upgraded connections; end some`);
    open.set(key, count + 1);
    call.signal.addEventListener("abort", () => {
      const left = (open.get(key) ?? 1) - 1;
      if (left > 0) open.set(key, left);
      else open.delete(key);
    });
    return serveUpgrade(link(), upstream, call);
  };
}

async function serveUpgrade(cloud: Cloud, upstream: Upstream, call: UpgradeCall): Promise<void> {
  const { peer, message, socket, signal } = call;
  const { [CALLER_HEADER]: mode, ...given } = message.headers;
  const path = message.url?.slice(PATHS.upgrade.length) ?? "";
  if ((mode !== "node" && mode !== "caller") || !path.startsWith("/"))
    throw new Refusal(REFUSED.malformed, `an upgrade needs an API path, and ${CALLER_HEADER}`);
  const headers = await upstream.headersFor(peer, mode, given);
  if (!headers) throw new Refusal(OWN_IDENTITY.code, OWN_IDENTITY.message);
  const route = await upstream.beforeSending(cloud.upgradeRoute(mode));
  const request = (route.target.protocol === "https:" ? httpsRequest : httpRequest)(route.target, {
    method: message.method,
    path: route.target.pathname.replace(/\/+$/, "") + path,
    agent: route.agent,
    headers: {
      ...headers,
      ...route.headers,
      connection: "Upgrade",
      upgrade: message.headers.upgrade,
      "content-length": 0,
    },
    signal,
  });
  const [response, upgraded] = await new Promise<[IncomingMessage, Socket?]>((resolve, reject) => {
    request.on("error", reject).on("response", (answer) => resolve([answer]));
    request.on("upgrade", (answer, other, head) => {
      other.on("error", () => {}).unshift(head);
      resolve([answer, other]);
    });
    request.end();
  });
  if (upgraded) return join(socket, response, upgraded, signal);
  if (response.statusCode === 401 && mode === "node")
    throw new Refusal(REFUSED.unavailable, "the API server refuses its credentials");
  // Nothing more is read from the hub, whose next bytes would otherwise run with the gateway's credentials.
  const body = response.statusCode === 403 && mode === "node" ? await readAll(response) : undefined;
  if (body) await upstream.checkRefusal(peer, headers, body);
  socket.write(
    `${headOf(response, /^(connection|keep-alive|transfer-encoding)$/i)}Connection: close\r\n\r\n`,
    "latin1",
  );
  socket.once("finish", () => socket.destroy());
  if (body) socket.end(body);
  else response.on("error", () => socket.destroy()).pipe(socket);
}

function join(socket: Socket, response: IncomingMessage, upgraded: Socket, signal: AbortSignal): void {
  if (signal.aborted) return void upgraded.destroy();
  signal.addEventListener("abort", () => upgraded.destroySoon());
  upgraded.once("close", () => socket.destroySoon());
  socket.write(`${headOf(response)}\r\n`, "latin1");
  socket.pipe(upgraded).pipe(socket);
}

function headOf({ statusCode, statusMessage, rawHeaders }: IncomingMessage, without?: RegExp): string {
  const lines = rawHeaders.map((name, at) =>
    at % 2 || without?.test(name) ? "" : `${name}: ${rawHeaders[at + 1]}\r\n`,
  );
  return `HTTP/1.1 ${statusCode} ${statusMessage}\r\n${lines.join("")}`;
}
