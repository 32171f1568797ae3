import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { Receiver } from "ws";
import type { Client } from "../../lab/index.js";

export const HANDSHAKE = {
  connection: "Upgrade",
  upgrade: "websocket",
  "sec-websocket-version": "13",
  "sec-websocket-key": Buffer.alloc(16).toString("base64"),
};

/** A WebSocket client that sends any handshake, and records all that comes back. An undefined header is left out. */
export async function openWebSocket(client: Client, path: string, extraHeaders = {}) {
  const { url, ca, cert, key, token } = client.target;
  const given = { ...HANDSHAKE, origin: url, authorization: token && `Bearer ${token}`, ...extraHeaders };
  const headers = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined));
  const request = (url.startsWith("https") ? https : http).request(url, { path, headers, ca, cert, key, agent: false });
  const [response, socket, head] = await new Promise<[http.IncomingMessage, import("node:net").Socket?, Buffer?]>(
    (resolve, reject) => {
      for (const event of ["response", "upgrade"]) request.on(event, (...answer) => resolve(answer as never));
      request.on("error", reject).end();
    },
  );
  const seen = {
    status: response.statusCode,
    headers: response.headers,
    body: socket ? "" : await text(response),
    socket,
    messages: [] as { isBinary: boolean; data: Buffer }[],
    pongs: [] as string[],
    closeCode: undefined as number | undefined,
    ended: !socket,
    /** Each JSON event but bookmarks, as "ADDED name". */
    summary: () =>
      seen.messages
        .map(({ data }) => JSON.parse(String(data)))
        .filter(({ type }) => type !== "BOOKMARK")
        .map(({ type, object }) => `${type} ${object.metadata.name ?? object.code}`),
    /** One short frame, with a mask of zeros. */
    send: (opcode: number, payload: Buffer) =>
      socket.write(Buffer.concat([Buffer.from([0x80 | opcode, 0x80 | payload.length, 0, 0, 0, 0]), payload])),
  };
  if (!socket) return seen;
  onTestFinished(() => void socket.destroy());
  const receiver = new Receiver()
    .on("message", (data, isBinary) => seen.messages.push({ isBinary, data }))
    .on("pong", (data) => seen.pongs.push(String(data)))
    .on("conclude", (code) => Object.assign(seen, { closeCode: code }));
  receiver.write(head);
  socket.on("data", (chunk) => receiver.writable && receiver.write(chunk)).on("error", () => {});
  socket.on("close", () => Object.assign(seen, { ended: true }));
  return seen;
}
