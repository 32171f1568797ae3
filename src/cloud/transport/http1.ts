import type { Socket } from "node:net";
import type { Readable } from "node:stream";
import type { Dispatcher } from "undici";
import { codeOf } from "../../base/index.js";
import { LinkError } from "../contract.js";
import type { StreamControl, Transport, UpstreamStream } from "./upstream-stream.js";

/** This is longer than the pool keeps an unused connection, so that only the pool closes it. */
const KEEP_ALIVE_MS = 120_000;

/** undici's codes for a request that is not valid HTTP. Those are not failures of the link. */
const BAD_REQUEST_CODES = ["UND_ERR_INVALID_ARG", "UND_ERR_NOT_SUPPORTED", "UND_ERR_REQ_CONTENT_LENGTH_MISMATCH"];

/** Runs HTTP/1.1 with undici, for servers and gateways that lack HTTP/2. */
export async function openHttp1(socket: Socket, url: URL): Promise<Transport> {
  const { Client } = await import("undici");
  let given = false;
  const client = new Client(url.origin, {
    headersTimeout: 0,
    bodyTimeout: 0,
    keepAliveTimeout: KEEP_ALIVE_MS,
    // undici gets only this socket, so it can never reconnect and send a request again.
    connect(_options, done) {
      queueMicrotask(() => {
        if (given || socket.destroyed) done(new Error("the connection was lost"), null);
        else done(null, socket);
        given = true;
      });
    },
  });
  return {
    capacity: () => (socket.writable ? 1 : 0),
    send: (upstream) => send(client, upstream),
    close: () => client.destroy(() => {}),
  };
}

function send(client: Dispatcher, upstream: UpstreamStream): StreamControl {
  const { method, path, headers, body } = upstream.request;
  let running: Dispatcher.DispatchController | undefined;
  let cancelled = false;
  const cancel = (): void => {
    cancelled = true;
    running?.abort(new Error("cancelled"));
  };
  // undici takes any async iterable, though its types name only streams.
  const upload = body ? (upstream.upload() as unknown as Readable) : null;
  client.dispatch(
    { method, path, headers, body: upload },
    {
      onRequestStart(controller) {
        running = controller;
        if (cancelled) cancel();
      },
      onResponseStart(_controller, status, { connection: _, "keep-alive": __, "transfer-encoding": ___, ...received }) {
        if (status >= 200) upstream.onHeaders(status, received);
      },
      onResponseData(controller, chunk) {
        if (!upstream.onData(chunk)) controller.pause();
      },
      onResponseEnd: () => upstream.onEnd(),
      onResponseError(_controller, error) {
        const isBadRequest = BAD_REQUEST_CODES.includes(codeOf(error) ?? "");
        upstream.fail(isBadRequest ? error : new LinkError("reset", running !== undefined, error.message));
      },
    },
  );
  return { resume: () => running?.resume(), cancel };
}
