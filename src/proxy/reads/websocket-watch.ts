/** Sends a watch over WebSocket, as the API server does: one message for each event. */
import type { IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { WebSocket } from "ws";
import type { Headers } from "../../cloud/index.js";
import { type Encoding, encodingOfContentType, eventPayload, eventSplitter } from "../../kube/index.js";
import { bufferedResponse, type ProxyResponse } from "../response.js";

/** Messages from the client are ignored. One that is larger than this ends the watch. */
const MAX_CLIENT_MESSAGE_BYTES = 16 * 1024;
const NORMAL_CLOSURE = 1000;

/** Turns the answer to a watch into an upgrade. An error stays an ordinary HTTP response. */
export function overWebSocket(answer: ProxyResponse, message: IncomingMessage): ProxyResponse {
  if (answer.kind !== "watch" && !(answer.kind === "stream" && answer.status === 200)) return answer;
  const contentType = answer.kind === "watch" ? answer.stream.contentType : answer.headers["content-type"];
  const encoding = encodingOfContentType(contentType) ?? "json";
  const close = (): void => (answer.kind === "watch" ? answer.stream.close() : void answer.body.destroy());
  const refusal = handshakeRefusal(message);
  if (refusal) {
    close();
    return bufferedResponse(
      { source: answer.source },
      refusal.status,
      refusal.headers ?? {},
      Buffer.from(refusal.text),
    );
  }
  return {
    source: answer.source,
    asOf: answer.asOf,
    warnings: answer.warnings,
    kind: "upgrade",
    async switchProtocols(headers) {
      const webSocket = await accept(message, headers);
      if (!webSocket) return close();
      const sink = messageSink(webSocket, message.socket, encoding);
      if (answer.kind === "watch") return answer.stream.pipeTo(sink);
      message.socket.once("close", close);
      const split = eventSplitter(encoding);
      await pipeline(
        answer.body,
        async function* (chunks: AsyncIterable<Buffer>) {
          for await (const chunk of chunks) yield* split(chunk);
        },
        sink,
      );
    },
  };
}

/**
 * Repeats the checks of the API server's WebSocket library, with its order and messages. They run after authorization.
 */
function handshakeRefusal({
  headers,
}: IncomingMessage): { status: number; headers?: Headers; text: string } | undefined {
  if (!headers["sec-websocket-key"]) return { status: 400, text: "mismatch challenge/response" };
  if (headers["sec-websocket-version"] !== "13")
    return { status: 400, headers: { "sec-websocket-version": "13" }, text: "missing or bad WebSocket Version" };
  const origin = headers.origin ?? "";
  if (!/^([a-z][a-z\d+.-]*:|\/|\*$)/i.test(origin)) return { status: 403, text: "" };
  // The server chooses no subprotocol. It repeats the only one that is offered.
  return headers["sec-websocket-protocol"]?.includes(",") ? { status: 400, text: "" } : undefined;
}

/** Nothing if the client has gone, or if the library has refused the handshake itself. */
async function accept(message: IncomingMessage, headers: Headers): Promise<WebSocket | undefined> {
  const { WebSocketServer } = await import("ws");
  const { socket } = message;
  const server = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: MAX_CLIENT_MESSAGE_BYTES });
  server.on("headers", (lines) => {
    for (const [name, value] of Object.entries(headers)) lines.push(...[value].flat().map((one) => `${name}: ${one}`));
  });
  if (message.headers["sec-websocket-protocol"] === "") delete message.headers["sec-websocket-protocol"];
  let accepted: WebSocket | undefined;
  server.handleUpgrade(message, socket, Buffer.alloc(0), (webSocket) => {
    accepted = webSocket;
    webSocket.on("error", () => socket.destroySoon());
    // Pongs would pile up for a client that sends pings and reads nothing.
    webSocket.on("ping", () => {
      if (!socket.writableNeedDrain || webSocket.isPaused) return;
      webSocket.pause();
      socket.once("drain", () => webSocket.resume());
    });
  });
  return accepted;
}

/** Takes one whole event in each write, framed as for HTTP. */
function messageSink(webSocket: WebSocket, socket: Socket, encoding: Encoding): Writable {
  const options = { binary: encoding === "protobuf" };
  const sink = new Writable({
    writev(events, done) {
      socket.cork();
      for (const { chunk } of events) webSocket.send(eventPayload(chunk, encoding), options);
      socket.uncork();
      if (socket.writableNeedDrain) socket.once("drain", done);
      else done();
    },
    final(done) {
      webSocket.close(NORMAL_CLOSURE);
      socket.end();
      done();
    },
    destroy(_error, done) {
      if (!sink.writableFinished) socket.destroy();
      done();
    },
  });
  return sink;
}
