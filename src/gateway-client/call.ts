import { Readable } from "node:stream";
import type { CloudRequest, HeldView, OutgoingRequest } from "../cloud/index.js";
import {
  type Content,
  EMPTY,
  Exchange,
  FIRST_SLOT,
  MAX_WHOLE_BYTES,
  MESSAGE,
  message,
  Pieces,
  type RequestHead,
  type ViewHint,
} from "../gateway-api/index.js";
import type { RawObject } from "../kube/index.js";
import type { ConnectionState } from "./connection-state.js";
import type { Topic } from "./slots.js";

const NO_SLOTS = { from: 0, base: FIRST_SLOT, keepIn: 0 };

/** One attempt at a request. */
export interface Call {
  content: Content;
  held: HeldView | undefined;
  view: ViewHint | undefined;
  /** The view's objects when it was sent. */
  sorted: readonly RawObject[];
  topic: Topic;
  isWatch: boolean;
  sent?: { state: ConnectionState; exchange: Exchange; keepIn: number };
  /** The coded form of a streamed body. Until it is destroyed, it keeps the client's stream from being drained. */
  upload?: Readable;
}

export function releaseSlot({ sent }: Call): void {
  if (!sent) return;
  sent.state.slots.release(sent.keepIn);
  sent.keepIn = 0;
}

export function encodeRequest(
  call: Call,
  request: CloudRequest,
  outgoing: OutgoingRequest,
  state: ConnectionState,
): Buffer | Readable {
  const { method, path, body = EMPTY } = outgoing;
  const { authorization = "", ...headers } = outgoing.headers;
  // A stream cannot be sent again, so it does not risk a base that the gateway has lost.
  const { from, base, keepIn } = Buffer.isBuffer(body) ? state.slots.choose(call.topic) : NO_SLOTS;
  const exchange = new Exchange(base, call.content, Buffer.isBuffer(body) ? state.issued : undefined);
  call.sent = { state, exchange, keepIn };
  if (call.view && call.isWatch) call.view.watch = state.nextWatchNumber();
  const head: RequestHead = {
    mode: request.credentialMode,
    method,
    path,
    headers,
    requireReady: request.requireReady,
    view: call.view,
  };
  const whole = Buffer.isBuffer(body) && body.length <= MAX_WHOLE_BYTES ? body : undefined;
  const first = exchange.encodeRequest(from, keepIn, { head, authorization: String(authorization), body: whole });
  if (whole) return first;
  async function* messages(): AsyncGenerator<Buffer> {
    const pieces = new Pieces(call.content === "objects");
    yield first;
    for await (const chunk of Buffer.isBuffer(body) ? [body] : body.iterator({ destroyOnReturn: false }))
      yield* pieces.encode(Buffer.from(chunk));
    yield message(MESSAGE.end);
  }
  call.upload = Readable.from(messages(), { objectMode: false });
  return call.upload;
}
