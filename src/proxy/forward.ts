/** Sends a client's request to the cloud, and streams or buffers the response. */
import { Readable } from "node:stream";
import { decompressedStream, FROM_CLOUD, isSameRefusal, readAll } from "../cache/index.js";
import type { CloudResponse, Headers, HeldView } from "../cloud/index.js";
import { failure, groupResource, StatusError } from "../kube/index.js";
import { endToEnd, type RequestContext, upstreamHeaders } from "./context.js";
import type { BufferedResponse, ProxyResponse } from "./response.js";

/** This stops an endless stream. It is far above any list that the API server can send within its own timeout. */
const MAX_BUFFERED_BYTES = 1024 * 1024 * 1024;

export interface Overrides {
  headers?: Headers;
  /** The body, if the client's stream was already read. */
  body?: Buffer | undefined;
  signal?: AbortSignal | undefined;
  onProgress?: () => void;
  /** Replaces the client's path and query. */
  path?: string | undefined;
  requireReady?: boolean | undefined;
  held?: HeldView | undefined;
}

export function sendUpstream(context: RequestContext, overrides: Overrides): Promise<CloudResponse> {
  const { cloud, message, request, principal } = context;
  const headers = Object.assign(upstreamHeaders(context), overrides.headers);
  for (const name in overrides.headers) if (headers[name] === undefined) delete headers[name];
  if (overrides.body) headers["content-length"] = String(overrides.body.length);
  const hasBody = message.headers["transfer-encoding"] !== undefined || Number(message.headers["content-length"]) > 0;
  const [resource, verb] = request.kind === "resource" ? [groupResource(request), request.verb] : ["", "other"];
  return cloud.request({
    credentialMode: principal.credentialMode,
    method: message.method ?? "GET",
    path: overrides.path ?? message.url ?? "/",
    requireReady: overrides.requireReady,
    held: overrides.held,
    headers,
    body: overrides.body ?? (hasBody ? message : undefined),
    signal: overrides.signal ?? context.signal,
    account: { client: principal.client, resource, verb },
  });
}

/** Repeats the request to a ready server, and says whether it is refused with `first` again. See `Revocations`. */
export async function isRefusedAgain(context: RequestContext, first: number, overrides: Overrides): Promise<boolean> {
  const { status, body } = await sendUpstream(context, { ...overrides, requireReady: true });
  body.destroy();
  return isSameRefusal(first, status);
}

/** The request's path, without the resourceVersion that lets a server answer from its own cache. */
export function consistentPath({ message }: RequestContext): string {
  const url = new URL(message.url ?? "/", "http://hub");
  for (const name of ["resourceVersion", "resourceVersionMatch"]) url.searchParams.delete(name);
  return url.pathname + url.search;
}

/** Forwards the request, and streams both bodies. */
export async function forward(context: RequestContext): Promise<ProxyResponse> {
  const { status, headers, body } = await sendUpstream(context, {});
  return { kind: "stream", status, headers: endToEnd(headers), body, ...FROM_CLOUD };
}

/**
 * Buffers the whole response before the client gets any of it. So it can be stored first, and the cache can still
 * answer if it is cut short. The hub always asks for it compressed.
 */
export async function forwardBuffered(context: RequestContext, overrides: Overrides = {}): Promise<BufferedResponse> {
  const headers = { ...overrides.headers, "accept-encoding": "gzip" };
  const response = await sendUpstream(context, { ...overrides, headers });
  const chunks: Buffer[] = [];
  const meter = context.principal.memoryBudget?.meter(context.signal);
  let bytes = 0;
  overrides.onProgress?.();
  await eachChunk(response.body, (chunk) => {
    bytes += chunk.length;
    if (bytes > MAX_BUFFERED_BYTES) {
      throw new StatusError(
        failure(413, `the answer is over the hub's limit of ${MAX_BUFFERED_BYTES} bytes; ask for pages`),
      );
    }
    meter?.take(chunk.length);
    chunks.push(chunk);
    overrides.onProgress?.();
  });
  meter?.take(inflatedBytes({ headers: response.headers, chunks }));
  return { status: response.status, headers: endToEnd(response.headers), chunks };
}

/** Replaces `for await`, whose setup is a large part of the cost of a small response. */
function eachChunk(body: Readable, take: (chunk: Buffer) => void): Promise<void> {
  return new Promise((resolve, reject) => {
    if (body.destroyed) return reject(body.errored);
    body.on("end", resolve).on("error", reject);
    body.on("data", (chunk: Buffer) => {
      try {
        take(chunk);
      } catch (error) {
        reject(error);
        body.destroy();
      }
    });
  });
}

export function asCloudResponse({ headers, chunks }: BufferedResponse): Pick<CloudResponse, "headers" | "body"> {
  return { headers, body: Readable.from(chunks, { objectMode: false }) };
}

export async function decompressedBody(buffered: BufferedResponse): Promise<Buffer> {
  if (buffered.headers["content-encoding"] === "gzip") return readAll(decompressedStream(asCloudResponse(buffered)));
  return buffered.chunks.length === 1 && buffered.chunks[0] ? buffered.chunks[0] : Buffer.concat(buffered.chunks);
}

const GZIP_LENGTH_BYTES = 4;

/** The decompressed size of a gzip response, which gzip stores in its last bytes. It is 0 for any other response. */
export function inflatedBytes({ headers, chunks }: Pick<BufferedResponse, "headers" | "chunks">): number {
  if (headers["content-encoding"] !== "gzip") return 0;
  const tail = Buffer.concat(chunks.slice(-GZIP_LENGTH_BYTES).map((chunk) => chunk.subarray(-GZIP_LENGTH_BYTES)));
  return tail.length < GZIP_LENGTH_BYTES ? 0 : tail.readUInt32LE(tail.length - GZIP_LENGTH_BYTES);
}

export function asProxyResponse(buffered: BufferedResponse): ProxyResponse {
  return { kind: "whole", ...FROM_CLOUD, ...buffered };
}
