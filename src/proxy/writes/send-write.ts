import { Readable } from "node:stream";
import { FROM_CLOUD, plainBody } from "../../cache/index.js";
import type { Cloud } from "../../cloud/index.js";
import { unlessWireError } from "../../kube/index.js";
import { endToEnd, type RequestContext } from "../context.js";
import { asProxyResponse, decompressedBody, type Overrides, sendUpstream } from "../forward.js";
import { inflatedBytes } from "../limits/inflated.js";
import { LIMITS } from "../limits/limits.js";
import type { BufferedResponse, ProxyResponse } from "../response.js";

export type WriteResponse =
  | { kind: "read"; status: number; buffered: BufferedResponse; plain: Buffer }
  /** The response is too large to parse. */
  | { kind: "unread"; status: number; answer: ProxyResponse };

const COMPRESSED = { "accept-encoding": "gzip" };

/**
 * Sends a write and buffers the response. An oversized response is streamed and never refused, because the write has
 * already happened.
 */
export async function sendWrite(cloud: Cloud, context: RequestContext, overrides: Overrides): Promise<WriteResponse> {
  const { status, body, ...response } = await sendUpstream(cloud, context, { ...overrides, headers: COMPRESSED });
  const buffered: BufferedResponse = { status, headers: endToEnd(response.headers), chunks: [] };
  const meter = context.principal.memoryBudget?.meter(context.signal);
  let held = 0;
  const fits = (bytes: number): boolean => {
    held += bytes;
    return held <= LIMITS.writeAnswerBytes && (meter?.tryTake(bytes) ?? true);
  };
  overrides.onProgress?.();
  for await (const chunk of body.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
    buffered.chunks.push(chunk);
    overrides.onProgress?.();
    if (fits(chunk.length)) continue;
    const rest = Readable.from(joined(buffered.chunks, body), { objectMode: false });
    // Every client accepts an uncompressed body.
    const { "content-encoding": encoding, "content-length": _, ...others } = buffered.headers;
    const headers = encoding === "gzip" ? others : buffered.headers;
    if (context.signal.aborted) body.destroy();
    context.signal.addEventListener("abort", () => body.destroy());
    return {
      kind: "unread",
      status,
      answer: { ...FROM_CLOUD, kind: "stream", status, headers, body: plainBody({ ...buffered, body: rest }) },
    };
  }
  const plain = fits(inflatedBytes(buffered)) ? await decompressedBody(buffered).catch(unlessWireError) : undefined;
  return plain
    ? { kind: "read", status, buffered, plain }
    : { kind: "unread", status, answer: asProxyResponse(buffered) };
}

async function* joined(start: Buffer[], rest: Readable): AsyncGenerator<Buffer> {
  yield* start.splice(0);
  yield* rest;
}
