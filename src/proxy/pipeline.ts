/** A request's whole way through the hub: parse, identify, choose the source, filter, encode. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Cancellation, type Log, Memo, type Metrics } from "../base/index.js";
import type { Asker, Cache } from "../cache/index.js";
import { type Lens, type LensChooser, stackLenses } from "./transformer.js";
import { type Cloud, LinkError } from "../cloud/index.js";
import { isNodeLease, type Read, type WatchRead, type ApiRequest, groupResource, parseRequest, type ResourceRequest, failure, StatusError } from "../kube/index.js";
import { type Answer, statusOf } from "./response.js";
import type { Documents } from "./reads/response-cache.js";
import { encode } from "./server/encode.js";
import { type Exchange, isForObjects, readOf } from "./context.js";
import { answerForFailure } from "./server/failures.js";
import type { Identify } from "./feature.js";
import { filter } from "./transform-response.js";
import { forward } from "./forward.js";
import type { Gets } from "./reads/get.js";
import type { Lists } from "./reads/list.js";
import { chain, type Handler, type Middleware } from "./middleware.js";
import type { Reading } from "./reads/read-context.js";
import { tunnel } from "./tunnel.js";
import { isUpgrade } from "./server/upgrade.js";
import { answerWatch } from "./reads/watch.js";
import type { WatchStream } from "./reads/watch-stream.js";
import { overWebSocket } from "./reads/websocket-watch.js";
import { WriteSignal } from "./writes/write-signal.js";
import { answerWrite } from "./writes/writes.js";

export interface PipelineOptions {
  nodeName: string;
  cloud: Cloud;
  /** The cache for this sender, and for this resource if the request names one. */
  cacheFor(asker: Asker, request: ApiRequest): Cache;
  /** Runs before all other middleware. */
  fairQueue: Middleware;
  middleware: readonly Middleware[];
  transformers: readonly LensChooser[];
  documents: Documents;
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
    this.handler = chain(
      [fairQueue, dropAbandonedWrites, chooseTransformers(transformers), ...middleware],
      (exchange) => this.answer(exchange),
    );
  }

  async handle(
    identify: Identify,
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
    let asker: Asker | undefined;
    let answer: Answer;
    try {
      asker = await identify(message);
      const { cloud, cacheFor } = this.parts;
      answer = await this.handler({
        message,
        request,
        asker,
        signal: finished,
        cloud,
        cache: cacheFor(asker, request),
      });
    } catch (error) {
      if (finished.aborted) return;
      answer = answerForFailure(error, this.parts.log);
    }
    if (answer.is === "watch") this.track(answer.stream);
    if (isUpgrade(message) && request.kind === "resource" && request.verb === "watch")
      answer = overWebSocket(answer, message);
    const [verb, resource] = request.kind === "resource" ? [request.verb, groupResource(request)] : ["other", ""];
    const account = { client: asker?.client ?? "", verb, resource };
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
  private async answer(exchange: Exchange): Promise<Answer> {
    const { request, cache, lens } = exchange;
    if (request.kind === "malformed") return this.forwardMalformed(exchange, request.reason);
    if (request.kind === "document" && cache.keeps) return this.parts.documents.answer(exchange);
    if (!isForObjects(exchange)) return this.passOn(exchange);
    const answer = await this.answerResource(exchange);
    return lens ? filter(answer, lens, exchange.request) : answer;
  }

  private async answerResource(exchange: Exchange<ResourceRequest>): Promise<Answer> {
    const { nodeName, gets, lists } = this.parts;
    const { request, asker, message, share } = exchange;
    if (message.method !== "GET") return answerWrite(exchange, isNodeLease(request, nodeName));
    const read = readOf(exchange);
    if (read.verb === "malformed") return this.forwardMalformed(exchange, read.reason);
    if (read.verb === "unsupported") return this.passOn(exchange);
    const { owner = asker, query = read.query, revoked } = share ?? {};
    const spec = { identity: owner.identity, query, asked: read.forms[0], single: false };
    const reading = { ...exchange, owner, spec, revoked, read };
    if (isFor("get", reading)) return await gets.answer(reading);
    return await (isFor("list", reading) ? lists.answer(reading) : answerWatch(reading as Reading<WatchRead>));
  }

  private passOn(exchange: Exchange): Promise<Answer> {
    return (isUpgrade(exchange.message) ? tunnel : forward)(this.parts.cloud, exchange);
  }

  /** The server has the last word on what is malformed, while it can be asked. */
  private forwardMalformed(exchange: Exchange, reason: string): Promise<Answer> {
    return this.passOn(exchange).catch((error: unknown) => {
      // A 400 would say that nothing was written.
      const mayHaveWritten = exchange.message.method !== "GET" && error instanceof LinkError && error.maybeSent;
      throw mayHaveWritten ? error : new StatusError(failure(400, reason));
    });
  }

  private track(stream: WatchStream): void {
    this.watches.add(stream);
    stream.onClose(() => this.watches.delete(stream));
  }
}

/** Reads on to the end of what the client has sent, so that a write which it has given up goes no further. */
const dropAbandonedWrites: Middleware = (exchange, next) => {
  const { signal, asker, cloud } = exchange;
  if (!(signal instanceof WriteSignal)) return next(exchange);
  return signal.checkClient(asker, cloud.link.state === "connecting").then(() => next(exchange));
};

/** Sets the context's transformer to the combination of those that apply to the request. */
function chooseTransformers(factories: readonly LensChooser[]): Middleware {
  return async (exchange, next) => {
    if (!isForObjects(exchange)) return next(exchange);
    const lenses: Lens[] = [];
    for (const choose of factories) {
      const chosen = choose(exchange.request, exchange.asker);
      const lens = chosen instanceof Promise ? await chosen : chosen;
      if (lens) lenses.push(lens);
    }
    return next(lenses.length > 0 ? { ...exchange, lens: stackLenses(lenses) } : exchange);
  };
}

function isFor<Verb extends Read["verb"]>(verb: Verb, reading: Reading): reading is Reading<Read & { verb: Verb }> {
  return reading.read.verb === verb;
}

/** Shared, since making an error with its stack for every request is costly. */
const CLIENT_GONE = new Error("the client has gone");
