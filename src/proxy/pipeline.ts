/** A request's whole way through the hub: parse, identify, choose the source, filter, encode. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Cancellation } from "../base/cancellation.js";
import type { Log } from "../base/log.js";
import { Memo } from "../base/memo.js";
import type { Asker } from "../cache/asker.js";
import type { Cache } from "../cache/cache.js";
import { type Lens, type LensChooser, stackLenses } from "../cache/lens.js";
import { type Cloud, LinkError } from "../cloud/contract.js";
import type { Query } from "../kube/query.js";
import { type ParsedRead, parseRead, type Read, type WatchRead } from "../kube/read.js";
import { type ApiRequest, parseRequest, type ResourceRequest } from "../kube/request.js";
import { failure, StatusError } from "../kube/status.js";
import { type Answer, statusOf } from "./answer.js";
import type { Documents } from "./documents.js";
import { encode } from "./encode.js";
import type { Exchange } from "./exchange.js";
import type { Exclusions } from "./exclusions.js";
import { answerForFailure } from "./failures.js";
import { filter } from "./filter.js";
import { forward } from "./forward.js";
import type { Gets } from "./get.js";
import type { Lists } from "./list.js";
import type { Reading } from "./reading.js";
import { tunnel } from "./tunnel.js";
import { isUpgrade } from "./upgrade.js";
import { answerWatch } from "./watch.js";
import type { WatchStream } from "./watch-stream.js";
import { overWebSocket } from "./websocket-watch.js";
import { WriteSignal } from "./write-signal.js";
import type { Writes } from "./writes/writes.js";

/** Says who a request on one port is from, or throws a `StatusError`. */
export type Identify = (message: IncomingMessage) => Promise<Asker> | Asker;

/** Leave to be served from a view that the node holds for everyone. */
export interface Share {
  /** The node, as this client. */
  owner: Asker;
  /** The query of the shared view. */
  query: Query;
  /** Aborts when the asker loses the right. */
  revoked?: AbortSignal | undefined;
}

/** Stands around the whole answer to an identified request, which `next` gives. */
export type Around = (exchange: Exchange, next: () => Promise<Answer>) => Promise<Answer>;

export interface PipelineParts {
  cloud: Cloud;
  /** The cache on disk; none in `--working-mode cloud`. */
  kept: Cache | undefined;
  /** Shares watches in memory, for what is not kept. */
  passing: Cache;
  exclusions: Exclusions;
  /** `finished` aborts when the request ends. */
  share(asker: Asker, read: Read, finished: AbortSignal): Promise<Share | undefined> | undefined;
  lenses: LensChooser[];
  documents: Documents;
  gets: Gets;
  lists: Lists;
  writes: Writes;
  around?: Around | undefined;
  /** Called as each answer starts. What it returns is called when that ends. */
  observe(request: ApiRequest, client: string, status: number, source: string): () => void;
  log: Log;
}

export class Pipeline {
  private readonly watches = new Set<WatchStream>();
  private readonly parsed = new Memo<ApiRequest>();
  /** Each remembered request's read, for the `Accept` that it last came with. */
  private readonly reads = new WeakMap<ResourceRequest, { accept: string | undefined; read: ParsedRead }>();
  private gathering: Promise<void> | undefined;

  constructor(private readonly parts: PipelineParts) {}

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
      const exchange = { message, request, asker, signal: finished };
      answer = await (this.parts.around?.(exchange, () => this.answer(exchange)) ?? this.answer(exchange));
    } catch (error) {
      if (finished.aborted) return;
      answer = answerForFailure(error, this.parts.log);
    }
    if (answer.is === "watch") this.track(answer.stream);
    if (isUpgrade(message) && request.kind === "resource" && request.verb === "watch")
      answer = overWebSocket(answer, message);
    const ended = this.parts.observe(request, asker?.client ?? "", statusOf(answer), answer.source);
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

  private async answer(exchange: Exchange): Promise<Answer> {
    const { cloud, kept, exclusions, documents } = this.parts;
    const { message, request, asker, signal } = exchange;
    if (signal instanceof WriteSignal) await signal.checkClient(asker, cloud.link.state === "connecting");
    if (request.kind === "malformed") return this.forwardMalformed(exchange, request.reason);
    if (request.kind === "document" && kept && !exclusions.hasClient(asker)) return documents.answer(exchange);
    if (request.kind !== "resource" || request.verb === "other") return this.passOn(exchange);
    if (isUpgrade(message) && request.verb !== "watch") return this.passOn(exchange);
    const lens = await this.lensFor(request, asker);
    const answer = await this.answerResource({ message, request, asker, signal }, lens);
    return lens ? filter(answer, lens, request) : answer;
  }

  private async answerResource(exchange: Exchange<ResourceRequest>, lens: Lens | undefined): Promise<Answer> {
    const { cloud, kept, passing, exclusions, gets, lists, writes } = this.parts;
    const { request, asker, message, signal } = exchange;
    const excluded = exclusions.hasClient(asker) || exclusions.hasResource(request, request.subresource);
    const cache = kept && !excluded ? kept : passing;
    if (message.method !== "GET") return writes.answer(exchange, cache);

    const read = this.readOf(request, message.headers.accept);
    if (read.verb === "malformed") return this.forwardMalformed(exchange, read.reason);
    if (read.verb === "unsupported") return this.passOn(exchange);
    const { owner = asker, query = read.query, revoked } = (await this.parts.share(asker, read, signal)) ?? {};
    const spec = { identity: owner.identity, query, asked: read.forms[0], single: false };
    const reading = { message, request, asker, signal, cloud, cache, owner, spec, revoked, lens, read };
    if (isFor("get", reading)) return await gets.answer(reading);
    return await (isFor("list", reading) ? lists.answer(reading) : answerWatch(reading as Reading<WatchRead>));
  }

  private readOf(request: ResourceRequest, accept: string | undefined): ParsedRead {
    const known = this.reads.get(request);
    if (known && known.accept === accept) return known.read;
    const read = parseRead(request, accept);
    this.reads.set(request, { accept, read });
    return read;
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

  private async lensFor(request: ResourceRequest, asker: Asker): Promise<Lens | undefined> {
    const lenses: Lens[] = [];
    for (const choose of this.parts.lenses) {
      const chosen = choose(request, asker);
      const lens = chosen instanceof Promise ? await chosen : chosen;
      if (lens) lenses.push(lens);
    }
    return stackLenses(lenses);
  }

  private track(stream: WatchStream): void {
    this.watches.add(stream);
    stream.onClose(() => this.watches.delete(stream));
  }
}

function isFor<Verb extends Read["verb"]>(verb: Verb, reading: Reading): reading is Reading<Read & { verb: Verb }> {
  return reading.read.verb === verb;
}

/** Shared, since making an error with its stack for every request is costly. */
const CLIENT_GONE = new Error("the client has gone");
