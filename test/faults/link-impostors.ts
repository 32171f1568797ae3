/** What answers in the API server's place. Each listens on loopback, and a link is pointed at it. */
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { connect, constants, createSecureServer } from "node:http2";
import { createServer as createHttpsServer } from "node:https";
import type { AddressInfo, Server, Socket } from "node:net";
import { type ControlPlane, createCa, type Target } from "../lab/index.js";

export interface Impostor {
  port: number;
  /** Connections so far. */
  visits: number;
  stop(): void;
}

async function listen(server: Server): Promise<Impostor> {
  const sockets = new Set<Socket>();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const impostor = {
    port: (server.address() as AddressInfo).port,
    visits: 0,
    stop() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
  server.on("connection", (socket: Socket) => {
    impostor.visits++;
    sockets.add(socket.on("error", () => {}));
  });
  return impostor;
}

/** A portal may ignore TLS, bring a certificate of its own, or be a company's proxy whose authority the node trusts. */
export const PORTALS = ["plain", "untrusted", "trusted", "trusted redirect"] as const;

export async function startPortal(cp: ControlPlane, kind: (typeof PORTALS)[number]): Promise<Impostor> {
  const logIn = (_request, response) => {
    if (kind === "trusted redirect") response.writeHead(302, { location: "/login" }).end();
    else response.writeHead(200, { "content-type": "text/html" }).end("<html>Accept the terms to go on</html>");
  };
  if (kind === "plain") return listen(createHttpServer(logIn));
  const ca = kind === "untrusted" ? await createCa() : cp.ca;
  const { cert, key } = await ca.issue({ commonName: "portal", hosts: ["127.0.0.1"] });
  return listen(createHttpsServer({ cert, key }, logIn));
}

/**
 * Passes the node's requests to the real server, but for those that `refuses` picks. The real one gives 429 and 500
 * to all its clients at once, and then nothing could be changed meanwhile.
 */
export async function startGrudgingFront(
  cp: ControlPlane,
  node: Target,
  code: 429 | 500,
  refuses: (path: string) => boolean,
): Promise<Impostor> {
  const { cert, key } = await cp.ca.issue({ commonName: "front", hosts: ["127.0.0.1"] });
  const status = JSON.stringify({ kind: "Status", apiVersion: "v1", status: "Failure", message: "not now", code });
  const server = createSecureServer({ cert, key }).on("session", (session) => {
    const upstream = connect(cp.url, { ca: node.ca, cert: node.cert, key: node.key });
    upstream.on("error", () => session.destroy());
    session.on("close", () => upstream.destroy());
    session.on("stream", (stream, headers) => {
      stream.on("error", () => {});
      if (upstream.destroyed) return session.destroy();
      if (refuses(headers[":path"] as string)) {
        stream.respond({
          ":status": code,
          "content-type": "application/json",
          ...(code === 429 && { "retry-after": 1 }),
        });
        return void stream.resume().end(status);
      }
      const passed = stream.pipe(upstream.request(headers, { endStream: false }));
      passed.on("error", () => stream.destroy(new Error("the server broke off")));
      passed.on("response", (answer) => {
        if (stream.destroyed) return;
        stream.respond(answer);
        passed.pipe(stream);
      });
      stream.on("close", () => passed.close(constants.NGHTTP2_CANCEL));
    });
  });
  return listen(server);
}
