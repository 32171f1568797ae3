import { Readable } from "node:stream";
import { plainBody } from "../../cache/index.js";
import type { Cloud } from "../../cloud/index.js";
import { type Answer, FROM_CLOUD, type Wire } from "../response.js";
import { type Exchange, endToEnd } from "../context.js";
import { ask, type Overrides, passOn, plainBytes, unlessWireError } from "../forward.js";
import { inflatedBytes } from "../limits/inflated.js";
import { LIMITS } from "../limits/limits.js";

export type WriteAnswer =
  | { is: "read"; status: number; wire: Wire; plain: Buffer }
  /** Too large to look into. */
  | { is: "unread"; status: number; answer: Answer };

const COMPRESSED = { "accept-encoding": "gzip" };

/** Sends a write. It has happened by the time its answer is found too large, so that is passed on and never refused. */
export async function sendWrite(cloud: Cloud, exchange: Exchange, overrides: Overrides): Promise<WriteAnswer> {
  const { status, body, ...response } = await ask(cloud, exchange, { ...overrides, headers: COMPRESSED });
  const wire: Wire = { status, headers: endToEnd(response.headers), chunks: [] };
  const meter = exchange.asker.allowance?.meter(exchange.signal);
  let held = 0;
  const fits = (bytes: number): boolean => {
    held += bytes;
    return held <= LIMITS.writeAnswerBytes && (meter?.tryTake(bytes) ?? true);
  };
  overrides.onProgress?.();
  for await (const chunk of body.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
    wire.chunks.push(chunk);
    overrides.onProgress?.();
    if (fits(chunk.length)) continue;
    const rest = Readable.from(joined(wire.chunks, body), { objectMode: false });
    // Every client takes it uncompressed.
    const { "content-encoding": encoding, "content-length": _, ...others } = wire.headers;
    const headers = encoding === "gzip" ? others : wire.headers;
    if (exchange.signal.aborted) body.destroy();
    exchange.signal.addEventListener("abort", () => body.destroy());
    return {
      is: "unread",
      status,
      answer: { ...FROM_CLOUD, is: "stream", status, headers, body: plainBody({ ...wire, body: rest }) },
    };
  }
  const plain = fits(inflatedBytes(wire)) ? await plainBytes(wire).catch(unlessWireError) : undefined;
  return plain ? { is: "read", status, wire, plain } : { is: "unread", status, answer: passOn(wire) };
}

async function* joined(start: Buffer[], rest: Readable): AsyncGenerator<Buffer> {
  yield* start.splice(0);
  yield* rest;
}
