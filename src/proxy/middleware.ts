import type { Principal } from "../cache/index.js";
import type { ResourceRequest } from "../kube/index.js";
import { isForObjects, type RequestContext } from "./context.js";
import { type ProxyResponse, statusOf } from "./response.js";
import { readWrite, type Write } from "./writes/write.js";

/** Wraps the handling of one request. It may answer by itself, or pass `next` a changed copy of the context. */
export type Middleware = (context: RequestContext, next: Handler) => Promise<ProxyResponse>;

export type Handler = (context: RequestContext) => Promise<ProxyResponse>;

/** One handler that runs `middleware` in order, and then `last`. */
export function chain(middleware: readonly Middleware[], last: Handler): Handler {
  return middleware.reduceRight<Handler>((next, each) => (context) => each(context, next), last);
}

/**
 * Middleware for the writes that `matches` picks, dry runs aside. `handle` gets the write with its body read, and must
 * call `send` for it to reach the cloud.
 */
export function onWrite(
  matches: (request: ResourceRequest, principal: Principal) => boolean,
  handle: (
    write: Write,
    send: (changes?: Pick<RequestContext, "body" | "attempt">) => Promise<ProxyResponse>,
  ) => Promise<ProxyResponse>,
): Middleware {
  return (context, next) => {
    if (context.message.method === "GET" || !isForObjects(context)) return next(context);
    const { request, principal } = context;
    if (request.params.has("dryRun") || !matches(request, principal)) return next(context);
    return readWrite(context).then((write) => handle(write, (changes) => next({ ...write, ...changes })));
  };
}

/** The status with which the cloud answered, or undefined if the hub answered instead. */
export function cloudStatusOf(response: ProxyResponse | undefined): number | undefined {
  return response?.source === "cloud" ? statusOf(response) : undefined;
}
