import type { Attempt, CachedObject, Principal } from "../cache/index.js";
import { LinkError } from "../cloud/index.js";
import {
  acceptedRepresentations,
  codecFor,
  type Encoding,
  ignoreWireError,
  type Query,
  type ResourceRequest,
} from "../kube/index.js";
import {
  type BufferedResponse,
  bufferedResponse,
  decompressedBody,
  encodingOfBody,
  type Middleware,
  onWrite,
  type ProxyResponse,
  type RequestContext,
  staleIfError,
  statusOf,
  UpstreamServerError,
  type Write,
} from "../proxy/index.js";

/** A write whose body is JSON or protobuf. */
export interface DecodableWrite extends Write {
  encoding: Encoding;
}

/** Handles one kind of write that a node needs answered while the cloud cannot be reached. */
export interface OfflineWriteHandler {
  matches(request: ResourceRequest, principal: Principal): boolean;
  /** The write is safe to send twice, so the handler also answers when the cloud stalls or returns a 5xx. */
  idempotent?: boolean;
  /** Is called with the cloud's response, whose body is decompressed. */
  record?(write: DecodableWrite, buffered: Pick<BufferedResponse, "status" | "headers">, body: Buffer): Promise<void>;
  /** Answers in place of the cloud. Returning nothing gives the client a 503. */
  answer(write: DecodableWrite, maybeSent: boolean): Promise<ProxyResponse | undefined>;
}

/** Sends the handler's writes to the cloud, and lets the handler answer those that the cloud does not. */
export function middlewareOf(handler: OfflineWriteHandler): Middleware {
  const intercept = onWrite(
    (request, principal) => handler.matches(request, principal),
    async (read, send) => {
      const write = { ...read, encoding: encodingOfBody(read) ?? "json" };
      const fromCloud = async (attempt?: Attempt): Promise<ProxyResponse> => {
        const answer = await send({ attempt });
        if (handler.idempotent && statusOf(answer) >= 500) throw new UpstreamServerError(answer);
        const buffered = answer.kind === "whole" ? answer : answer.kind === "object" ? answer.buffered : undefined;
        if (buffered && handler.record)
          await decompressedBody(buffered)
            .then((body) => handler.record?.(write, buffered, body))
            .catch(ignoreWireError);
        return answer;
      };
      const locally = (maybeSent: boolean): Promise<ProxyResponse | undefined> =>
        handler.answer(write, maybeSent).catch(ignoreWireError);
      if (handler.idempotent) return staleIfError(write, fromCloud, () => locally(true));
      return fromCloud().catch(
        async (error) => (error instanceof LinkError && (await locally(error.maybeSent))) || Promise.reject(error),
      );
    },
  );
  return (context, next) => {
    const isHandled = context.message.method !== "GET" && context.cache.isPersistent && encodingOfBody(context);
    return isHandled ? intercept(context, next) : next(context);
  };
}

export function accepts({ message }: RequestContext, encoding: Encoding): boolean {
  return acceptedRepresentations(message.headers.accept, false, null).includes(encoding);
}

/** A response made by the hub, in the request's encoding. Nothing if the client does not accept that. */
export function localResponse(
  write: DecodableWrite,
  status: number,
  body: Buffer,
  asOf?: number,
): ProxyResponse | undefined {
  const headers = { "content-type": codecFor(write.encoding).contentType };
  return accepts(write, write.encoding)
    ? bufferedResponse({ source: "cache", asOf }, status, headers, body)
    : undefined;
}

/** The cached state of the object that `query` names, in either encoding. */
export function cachedObject(
  { cache, principal }: Write,
  query: Query,
  name: string,
): Promise<CachedObject | undefined> {
  const freshness = { need: "any" } as const;
  return cache.get(principal, { verb: "get", name, query, representations: ["protobuf", "json"], freshness });
}
