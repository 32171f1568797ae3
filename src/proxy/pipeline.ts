/** A request's whole way through the hub: parse, identify, choose the source, filter, encode. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Cancellation, type Log, Memo, type Metrics } from "../base/index.js";
import type { Cache, Principal } from "../cache/index.js";
import { type Cloud, LinkError } from "../cloud/index.js";
import {
  type ApiRequest,
  failure,
  groupResource,
  isNodeLease,
  parseRequest,
  type Read,
  type ResourceRequest,
  StatusError,
  type WatchRead,
} from "../kube/index.js";
import { isForObjects, type RequestContext, readOf } from "./context.js";
import type { Authenticate } from "./feature.js";
import { forward } from "./forward.js";
import { chain, type Handler, type Middleware } from "./middleware.js";
import type { Gets } from "./reads/get.js";
import type { Lists } from "./reads/list.js";
import type { ReadContext } from "./reads/read-context.js";
import type { ResponseCache } from "./reads/response-cache.js";
import { answerWatch } from "./reads/watch.js";
import type { WatchStream } from "./reads/watch-stream.js";
import { overWebSocket } from "./reads/websocket-watch.js";
import { type ProxyResponse, statusOf } from "./response.js";
import { encode } from "./server/encode.js";
import { answerForFailure } from "./server/failures.js";
import { isUpgrade } from "./server/upgrade.js";
import { filter } from "./transform-response.js";
import { stackTransformers, type Transformer, type TransformerFactory } from "./transformer.js";
import { tunnel } from "./tunnel.js";
import { WriteSignal } from "./writes/write-signal.js";
import { answerWrite } from "./writes/writes.js";

export interface PipelineOptions {
  nodeName: string;
  cloud: Cloud;
  /** The cache for this sender, and for this resource if the request names one. */
  cacheFor(principal: Principal, request: ApiRequest): Cache;
  /** Runs before all other middleware. */
  fairQueue: Middleware;
  middleware: readonly Middleware[];
  transformers: readonly TransformerFactory[];
  responseCache: ResponseCache;
  gets: Gets;
  lists: Lists;
  metrics: Pick<Metrics, "countAnswer">;
  log: Log;
}

export class Pipeline {
  private readonly watches = new Set<WatchStream>();
  private readonly parsed = new Memo<ApiRequest>();
  private gathering: Promise<void> | undefined;
  private readonly handler: Handler;

  constructor(private readonly parts: PipelineOptions) {
    const { fairQueue, transformers, middleware } = parts;
    this.handler = chain([fairQueue, dropAbandonedWrites, chooseTransformers(transformers), ...middleware], (context) =>
      this.answer(context),
    );
  }

  async handle(
    authenticate: Authenticate,
    message: IncomingMessage,
    response: ServerResponse,
    arrivedAt: number,
  ): Promise<void> {
    const { method = "", url = "" } = message;
    const isRead = method === "GET";
    // Equal reads share one object. Each write has its own, as write hooks key their state by it.
    const request = isRead ? this.parsed.get(url, () => parseRequest(method, url)) : parseRequest(method, url);
    const finished = isRead ? new Cancellation() : new WriteSignal(message, request, arrivedAt);
    response.on("close", () => finished.abort(CLIENT_GONE));
    await this.gathered();
    let principal: Principal | undefined;
    let answer: ProxyResponse;
    try {
      principal = await authenticate(message);
      const { cloud, cacheFor } = this.parts;
      answer = await this.handler({
        message,
        request,
        principal,
        signal: finished,
        cloud,
        cache: cacheFor(principal, request),
      });
    } catch (error) {
      if (finished.aborted) return;
      answer = answerForFailure(error, this.parts.log);
    }
    if (answer.kind === "watch") this.track(answer.stream);
    if (isUpgrade(message) && request.kind === "resource" && request.verb === "watch")
      answer = overWebSocket(answer, message);
    const [verb, resource] = request.kind === "resource" ? [request.verb, groupResource(request)] : ["other", ""];
    const account = { client: principal?.client ?? "", verb, resource };
    const ended = this.parts.metrics.countAnswer(account, statusOf(answer), answer.source);
    if (finished.aborted) ended();
    else finished.addEventListener("abort", ended);
    // Once the answer has begun, only a broken connection can tell the client that it is not whole.
    await encode(answer, message, response).catch(() => response.destroy());
  }

  /** For a clean stop: clients resume where they were. */
  endWatches(): void {
    for (const stream of this.watches) stream.end();
  }

  /**
   * Requests that arrive in one turn of the event loop take each step together, which keeps that step's code in the
   * processor's cache and wakes their client once.
   */
  private gathered(): Promise<void> {
    this.gathering ??= nextTurn().then(() => {
      this.gathering = undefined;
    });
    return this.gathering;
  }

  /** The end of the middleware chain. */
  private async answer(context: RequestContext): Promise<ProxyResponse> {
    const { request, cache, transformer } = context;
    if (request.kind === "malformed") return this.forwardMalformed(context, request.reason);
    if (request.kind === "document" && cache.keeps) return this.parts.responseCache.answer(context);
    if (!isForObjects(context)) return this.passOn(context);
    const answer = await this.answerResource(context);
    return transformer ? filter(answer, transformer, context.request) : answer;
  }

  private async answerResource(context: RequestContext<ResourceRequest>): Promise<ProxyResponse> {
    const { nodeName, gets, lists } = this.parts;
    const { request, principal, message, share } = context;
    if (message.method !== "GET") return answerWrite(context, isNodeLease(request, nodeName));
    const read = readOf(context);
    if (read.verb === "malformed") return this.forwardMalformed(context, read.reason);
    if (read.verb === "unsupported") return this.passOn(context);
    const { owner = principal, query = read.query, revoked } = share ?? {};
    const spec = { identity: owner.identity, query, asked: read.representations[0], single: false };
    const reading = { ...context, owner, spec, revoked, read };
    if (isFor("get", reading)) return await gets.answer(reading);
    return await (isFor("list", reading) ? lists.answer(reading) : answerWatch(reading as ReadContext<WatchRead>));
  }

  private passOn(context: RequestContext): Promise<ProxyResponse> {
    return (isUpgrade(context.message) ? tunnel : forward)(this.parts.cloud, context);
  }

  /** The server has the last word on what is malformed, while it can be asked. */
  private forwardMalformed(context: RequestContext, reason: string): Promise<ProxyResponse> {
    return this.passOn(context).catch((error: unknown) => {
      // A 400 would say that nothing was written.
      const mayHaveWritten = context.message.method !== "GET" && error instanceof LinkError && error.maybeSent;
      throw mayHaveWritten ? error : new StatusError(failure(400, reason));
    });
  }

  private track(stream: WatchStream): void {
    this.watches.add(stream);
    stream.onClose(() => this.watches.delete(stream));
  }
}

/** Reads on to the end of what the client has sent, so that a write which it has given up goes no further. */
const dropAbandonedWrites: Middleware = (context, next) => {
  const { signal, principal, cloud } = context;
  if (!(signal instanceof WriteSignal)) return next(context);
  return signal.checkClient(principal, cloud.link.state === "connecting").then(() => next(context));
};

/** Sets the context's transformer to the combination of those that apply to the request. */
function chooseTransformers(factories: readonly TransformerFactory[]): Middleware {
  return async (context, next) => {
    if (!isForObjects(context)) return next(context);
    const transformers: Transformer[] = [];
    for (const choose of factories) {
      const chosen = choose(context.request, context.principal);
      const transformer = chosen instanceof Promise ? await chosen : chosen;
      if (transformer) transformers.push(transformer);
    }
    return next(transformers.length > 0 ? { ...context, transformer: stackTransformers(transformers) } : context);
  };
}

function isFor<Verb extends Read["verb"]>(
  verb: Verb,
  reading: ReadContext,
): reading is ReadContext<Read & { verb: Verb }> {
  return reading.read.verb === verb;
}

/** Shared, since making an error with its stack for every request is costly. */
const CLIENT_GONE = new Error("the client has gone");
