import { Readable } from "node:stream";
import { changesAnObject, decompressedStream, FROM_CLOUD, readObjectResponse } from "../../cache/index.js";
import { ignoreWireError, type ResourceRequest } from "../../kube/index.js";
import { endToEnd, type RequestContext } from "../context.js";
import { asProxyResponse, decompressedBody, forward, inflatedBytes, type Overrides, sendUpstream } from "../forward.js";
import { checkDeclaredLength } from "../limits/body.js";
import { LIMITS } from "../limits/limits.js";
import type { BufferedResponse, ProxyResponse } from "../response.js";

type WriteResponse =
  | { kind: "read"; status: number; buffered: BufferedResponse; plain: Buffer }
  /** The response is too large to parse. */
  | { kind: "unread"; status: number; answer: ProxyResponse };

const COMPRESSED = { "accept-encoding": "gzip" };

/**
 * Sends a write to the cloud, and caches the object in its response. `lazy` marks an object that changes constantly and
 * matters little, such as the node's Lease.
 */
export async function answerWrite(context: RequestContext<ResourceRequest>, lazy: boolean): Promise<ProxyResponse> {
  const { request, principal, message, cache, share, body, attempt } = context;
  // A body that is proxied to a pod, Service or node is not an object, and may have any size.
  if (!request.subresource.startsWith("proxy")) checkDeclaredLength(message);
  if (!body && !changesAnObject(request)) return forward(context);
  const record = cache.recordWrite({ request, principal, sharedOwner: share?.owner, lazy });
  const sending = sendWrite(context, { ...attempt, body });
  const reply = await (cache.isPersistent ? cache.whenVerified(sending) : sending);
  if (reply.kind === "unread") {
    await record({ status: reply.status });
    return reply.answer;
  }
  const { buffered, plain } = reply;
  const asked = request.params.get("includeObject") === "Object" ? "table-objects" : "json";
  const parsed = await (async () => readObjectResponse(buffered.headers, plain, asked))().catch(ignoreWireError);
  await record({ status: reply.status, read: { headers: buffered.headers, body: plain, parsedBody: parsed } });
  const isWholeObject =
    parsed?.kind === "object" &&
    buffered.status < 300 &&
    parsed.item.name === request.name &&
    ["", "status"].includes(request.subresource);
  return isWholeObject
    ? {
        ...FROM_CLOUD,
        kind: "object",
        representation: parsed.representation,
        listEnvelope: parsed.listEnvelope,
        item: parsed.item,
        buffered,
      }
    : asProxyResponse(buffered);
}

/**
 * Sends a write and buffers the response. An oversized response is streamed and never refused, because the write has
 * already happened.
 */
async function sendWrite(context: RequestContext, overrides: Overrides): Promise<WriteResponse> {
  const { status, body, ...response } = await sendUpstream(context, { ...overrides, headers: COMPRESSED });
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
      answer: { ...FROM_CLOUD, kind: "stream", status, headers, body: decompressedStream({ ...buffered, body: rest }) },
    };
  }
  const plain = fits(inflatedBytes(buffered)) ? await decompressedBody(buffered).catch(ignoreWireError) : undefined;
  return plain
    ? { kind: "read", status, buffered, plain }
    : { kind: "unread", status, answer: asProxyResponse(buffered) };
}

async function* joined(start: Buffer[], rest: Readable): AsyncGenerator<Buffer> {
  yield* start.splice(0);
  yield* rest;
}
