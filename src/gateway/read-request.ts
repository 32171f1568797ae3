/** Reads a hub's request. Nothing in it is trusted. */
import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Headers } from "../cloud/index.js";
import {
  type Content,
  contentOf,
  Exchange,
  FIRST_SLOT,
  identityOf,
  MAX_HEAD_BYTES,
  MAX_WHOLE_BYTES,
  MESSAGE,
  MessageReader,
  PIECE_BYTES,
  Pieces,
  REFUSED,
  type RequestHead,
  SLOTS,
  toKeep,
  WrongBase,
} from "../gateway-api/index.js";
import { asObject, WireError } from "../kube/index.js";
import { Refusal, type StreamCall } from "./context.js";
import type { HubShare } from "./hub-share.js";

/** A request holds a head, a token and a body. */
const MAX_MESSAGE_BYTES = MAX_WHOLE_BYTES + 2 * MAX_HEAD_BYTES;
const MAX_VIEW_ID_LENGTH = 64;
const HEADER_VALUE = /^[\t\x20-\x7e\x80-\xff]*$/;

export interface HubRequest {
  head: RequestHead;
  /** With `authorization`. */
  headers: Headers;
  body: Buffer | Readable;
  /** A hash of the credentials. */
  identity: string;
  exchange: Exchange;
  /** Stores the exchange in the slot that the hub has named. */
  keep(): void;
}

/** Throws a `Refusal`. `connection` tells the node's connections apart. */
export async function readRequest(
  share: HubShare,
  connection: number,
  { stream, signal }: StreamCall,
): Promise<HubRequest> {
  let isFirst = true;
  const reader = new MessageReader(stream, (length) => {
    if (length > (isFirst ? MAX_MESSAGE_BYTES : 2 * PIECE_BYTES))
      throw new WireError(`a message of ${length} bytes is too long`);
    if (isFirst) share.take(length, signal);
    isFirst = false;
  });
  try {
    const { type, fields } = await reader.read();
    const [from, keepIn] = [fields.number(), fields.number()];
    if (type !== MESSAGE.head || keepIn > SLOTS.count) throw new WireError("the first message is not a request");
    const base = from === 0 ? undefined : share.slots.get(`${connection} ${from}`);
    if (from !== 0 && !base) throw new WrongBase("the slot is empty");
    const exchange = new Exchange(base ?? FIRST_SLOT, "opaque", share.issued);
    const { head, authorization, body } = exchange.decodeRequest(fields, classify, (bytes) =>
      share.take(bytes, signal),
    );
    if (!HEADER_VALUE.test(authorization)) throw new WireError("the token is not a header's value");
    const headers = authorization ? { ...head.headers, authorization } : head.headers;
    const identity = createHash("sha256").update(identityOf(head.mode, headers)).digest("base64");
    if (base && base.identity !== identity) throw new WrongBase("the slot is another identity's");
    const keep = (): void => {
      if (keepIn > 0) share.slots.set(`${connection} ${keepIn}`, { ...toKeep(exchange.slot), identity });
    };
    return { head, headers, body: body ?? streamedBody(reader, exchange.content), identity, exchange, keep };
  } catch (error) {
    if (!(error instanceof WireError)) throw error;
    throw new Refusal(error instanceof WrongBase ? REFUSED.unknownBase : REFUSED.malformed, error.message);
  }
}

/** It fails unless it is complete, so that the API server never takes a part for the whole. */
function streamedBody(reader: MessageReader, content: Content): Readable {
  const pieces = new Pieces(content === "objects");
  async function* read(): AsyncGenerator<Buffer> {
    for (let next = await reader.read(); next.type !== MESSAGE.end; next = await reader.read()) {
      if (next.type !== MESSAGE.data) throw new WireError("a body has a message of another type");
      yield pieces.decode(next.fields);
      // Even a tiny piece costs a copy of the history, so the other hubs get a turn after each.
      await nextTurn();
    }
  }
  return Readable.from(read(), { objectMode: false }).on("error", () => {});
}

function classify(given: unknown): Content {
  const { mode, method, path, headers, view } = asObject(given);
  const isText = (value: unknown, pattern: RegExp): value is string => typeof value === "string" && pattern.test(value);
  const isCount = (value: unknown): boolean => Number.isSafeInteger(value) && Number(value) >= 0;
  const { id, version, watch = 0 } = asObject(view);
  const isView = typeof id === "string" && id.length <= MAX_VIEW_ID_LENGTH && isCount(version) && isCount(watch);
  if (
    (mode !== "node" && mode !== "caller") ||
    !isText(method, /^(?!CONNECT$)[A-Z-]{1,20}$/) ||
    !isText(path, /^\/[\x21-\x7e\x80-\xff]*$/) ||
    headers !== asObject(headers) ||
    "authorization" in asObject(headers) ||
    !Object.values(asObject(headers)).every((value) => [value].flat().every((each) => isText(each, HEADER_VALUE))) ||
    (view !== undefined && !isView)
  )
    throw new WireError("the request's head is not valid");
  return contentOf(method, path);
}
