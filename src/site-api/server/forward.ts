/** Passes a request on to a peer or to the container runtime, and its answer back. It may be an upgrade. */

import type { ClientRequest, IncomingMessage, OutgoingHttpHeaders } from "node:http";
import { FROM_SITE } from "../../cache/index.js";
import { endToEnd, isUpgrade, type ProxyResponse } from "../../proxy/index.js";

/** The only headers that are passed on: those with which SPDY and WebSocket choose their protocol. */
export function upgradeHeaders(message: IncomingMessage): OutgoingHttpHeaders {
  if (!isUpgrade(message)) return {};
  const kept = Object.entries(message.headersDistinct).filter(([name]) =>
    /^(upgrade|x-stream-protocol-version|sec-websocket-.*)$/.test(name),
  );
  return { connection: "Upgrade", ...Object.fromEntries(kept) };
}

/** Sends `outgoing`, which has no body. All ends when `signal` aborts. */
export function forward(
  outgoing: ClientRequest,
  { socket }: IncomingMessage,
  signal: AbortSignal,
): Promise<ProxyResponse> {
  signal.addEventListener("abort", () => outgoing.destroy());
  return new Promise((resolve, reject) => {
    outgoing.on("error", reject).on("response", (body) => {
      resolve({ ...FROM_SITE, kind: "stream", status: body.statusCode ?? 502, headers: endToEnd(body.headers), body });
    });
    outgoing.on("upgrade", ({ rawHeaders }, upstream, head) => {
      upstream.on("error", () => upstream.destroy()).unshift(head);
      signal.addEventListener("abort", () => upstream.destroy());
      const switchProtocols = (): void => {
        if (upstream.destroyed) return void socket.destroy();
        const lines = rawHeaders.map((text, index) => (index % 2 === 0 ? `${text}: ` : `${text}\r\n`));
        socket.write(`HTTP/1.1 101 Switching Protocols\r\n${lines.join("")}\r\n`, "latin1");
        upstream.once("close", () => socket.destroySoon());
        socket.setNoDelay().pipe(upstream.setNoDelay()).pipe(socket);
      };
      resolve({ ...FROM_SITE, kind: "upgrade", switchProtocols });
    });
    if (signal.aborted) outgoing.destroy();
    else outgoing.end();
  });
}
