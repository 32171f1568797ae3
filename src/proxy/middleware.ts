import type { Asker } from "../cache/index.js";
import type { ResourceRequest } from "../kube/index.js";
import { type Answer, statusOf } from "./response.js";
import { type Exchange, isForObjects } from "./context.js";
import { readWrite, type Write } from "./writes/write.js";
/** Wraps the handling of one request. It may answer by itself, or pass `next` a changed copy of the context. */
export type Middleware = (exchange: Exchange, next: Handler) => Promise<Answer>;

export type Handler = (exchange: Exchange) => Promise<Answer>;

/** One handler that runs `middleware` in order, and then `last`. */
export function chain(middleware: readonly Middleware[], last: Handler): Handler {
  return middleware.reduceRight<Handler>((next, each) => (exchange) => each(exchange, next), last);
}

/**
 * Middleware for the writes that `matches` picks, dry runs aside. `handle` gets the write with its body read, and must
 * call `send` for it to reach the cloud.
 */
export function onWrite(
  matches: (request: ResourceRequest, asker: Asker) => boolean,
  handle: (write: Write, send: (changes?: Pick<Exchange, "body" | "attempt">) => Promise<Answer>) => Promise<Answer>,
): Middleware {
  return (exchange, next) => {
    if (exchange.message.method === "GET" || !isForObjects(exchange)) return next(exchange);
    const { request, asker } = exchange;
    if (request.params.has("dryRun") || !matches(request, asker)) return next(exchange);
    return readWrite(exchange).then((write) => handle(write, (changes) => next({ ...write, ...changes })));
  };
}

/** The status with which the cloud answered; nothing if the hub answered in its place. */
export function cloudStatusOf(answer: Answer | undefined): number | undefined {
  return answer?.source === "cloud" ? statusOf(answer) : undefined;
}
