import { Readable } from "node:stream";
import { FROM_CLOUD, isSameRefusal, plainBody, readAll } from "../cache/index.js";
import type { Cloud, CloudResponse, Headers } from "../cloud/index.js";
import { failure, groupResource, StatusError } from "../kube/index.js";
import { endToEnd, type RequestContext, upstreamHeaders } from "./context.js";
import { inflatedBytes } from "./limits/inflated.js";
import type { BufferedResponse, ProxyResponse } from "./response.js";

/** Far above any list that the API server can make in its own time limit; it stops a stream that never ends. */
const MAX_WHOLE_ANSWER_BYTES = 1024 * 1024 * 1024;

export interface Overrides {
  headers?: Headers;
  /** In place of the client's stream, where that was already read. */
  body?: Buffer | undefined;
  signal?: AbortSignal | undefined;
  onProgress?: () => void;
  /** In place of the client's path and query. */
  path?: string | undefined;
  requireReady?: boolean | undefined;
}

export function ask(cloud: Cloud, context: RequestContext, overrides: Overrides): Promise<CloudResponse> {
  const { message, request, principal } = context;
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
    headers,
    body: overrides.body ?? (hasBody ? message : undefined),
    signal: overrides.signal ?? context.signal,
    account: { client: principal.client, resource, verb },
  });
}

/** Sends the request again, to a ready server. Says whether it is refused as it `first` was. See `Revocations`. */
export async function isRefusedAgain(
  cloud: Cloud,
  context: RequestContext,
  first: number,
  overrides: Overrides,
): Promise<boolean> {
  const { status, body } = await ask(cloud, context, { ...overrides, requireReady: true });
  body.destroy();
  return isSameRefusal(first, status);
}

/** The request's path, without the resourceVersion that lets a server answer from its own cache. */
export function consistentPath({ message }: RequestContext): string {
  const url = new URL(message.url ?? "/", "http://hub");
  for (const name of ["resourceVersion", "resourceVersionMatch"]) url.searchParams.delete(name);
  return url.pathname + url.search;
}

/** Passes the request on, streamed both ways. */
export async function forward(cloud: Cloud, context: RequestContext): Promise<ProxyResponse> {
  const { status, headers, body } = await ask(cloud, context, {});
  return { kind: "stream", status, headers: endToEnd(headers), body, ...FROM_CLOUD };
}

/**
 * Reads the whole answer before the client gets any of it, so that it is on disk first, and so that the cache can
 * still step in if it is cut short. It always travels compressed.
 */
export async function forwardWhole(
  cloud: Cloud,
  context: RequestContext,
  overrides: Overrides = {},
): Promise<BufferedResponse> {
  const headers = Object.assign({}, overrides.headers, { "accept-encoding": "gzip" });
  const response = await ask(cloud, context, {
    headers,
    body: overrides.body,
    signal: overrides.signal,
    path: overrides.path,
  });
  const chunks: Buffer[] = [];
  const meter = context.principal.memoryBudget?.meter(context.signal);
  let bytes = 0;
  overrides.onProgress?.();
  await eachChunk(response.body, (chunk) => {
    bytes += chunk.length;
    if (bytes > MAX_WHOLE_ANSWER_BYTES) {
      throw new StatusError(
        failure(413, `the answer is over the hub's limit of ${MAX_WHOLE_ANSWER_BYTES} bytes; ask for pages`),
      );
    }
    meter?.take(chunk.length);
    chunks.push(chunk);
    overrides.onProgress?.();
  });
  meter?.take(inflatedBytes({ headers: response.headers, chunks }));
  return { status: response.status, headers: endToEnd(response.headers), chunks };
}

/** As `for await`, whose set-up is a large part of what a small answer costs. */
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

export function asResponse({ headers, chunks }: BufferedResponse): Pick<CloudResponse, "headers" | "body"> {
  return { headers, body: Readable.from(chunks, { objectMode: false }) };
}

export async function plainBytes(buffered: BufferedResponse): Promise<Buffer> {
  if (buffered.headers["content-encoding"] === "gzip") return readAll(plainBody(asResponse(buffered)));
  return buffered.chunks.length === 1 && buffered.chunks[0] ? buffered.chunks[0] : Buffer.concat(buffered.chunks);
}

export function passOn(buffered: BufferedResponse): ProxyResponse {
  return { kind: "whole", ...FROM_CLOUD, ...buffered };
}
