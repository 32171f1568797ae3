/** Forwards upgraded connections, such as a pod's `kubectl exec`. Their bytes pass unchanged. */
import { request as httpRequest, type IncomingMessage } from "node:http";
import { request as httpsRequest } from "node:https";
import type { Socket } from "node:net";
import { readAll } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { CALLER_HEADER, PATHS, REFUSED } from "../gateway-api/index.js";
import { Refusal, type UpgradeCall } from "./context.js";
import { OWN_IDENTITY, type Upstream } from "./upstream.js";

export async function serveUpgrade(cloud: Cloud, upstream: Upstream, call: UpgradeCall): Promise<void> {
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
