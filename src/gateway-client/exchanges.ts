/** Sends a request through the gateway in its coded form, and rebuilds the API server's answer. */
import { createHash } from "node:crypto";
import type { Readable } from "node:stream";
import { LRUCache } from "lru-cache";
import type { CloudRequest, CloudResponse, Connection, OutgoingRequest } from "../cloud/index.js";
import {
  contentOf,
  identityOf,
  kindOf,
  MESSAGE,
  type Message,
  MessageReader,
  PATHS,
  REFUSED,
  WrongBase,
} from "../gateway-api/index.js";
import { encodingOfContentType, MAX_OBJECT_BYTES, parseRequest, type WatchEvent, WireError } from "../kube/index.js";
import { type Call, encodeRequest, releaseSlot } from "./call.js";
import { ConnectionState } from "./connection-state.js";
import { heldParts } from "./held-objects.js";
import { asLinkError, bodyOf, bodyParts, release, verifyStart } from "./read-answer.js";
import { WatchDecoder } from "./watch-decoder.js";

export interface Counts {
  wrongBases: number;
  plainBytes: number;
  codedBytes: number;
}

export interface Carrier {
  /** Throws a `LinkError` if the gateway refused, unless for an unknown base. */
  send(request: OutgoingRequest): Promise<CloudResponse>;
  openBookmarks(connection: Connection, signal: AbortSignal): Promise<CloudResponse>;
}

/** After a mismatch, a list has each held object named, and after another the view is not used as a base. */
const [TRUSTED, DETAILED, UNUSED] = [0, 1, 2];
/** A request may meet an unknown slot, and then each of those two mismatches. */
const MAX_ATTEMPTS = 4;
/** A stored event has a few bytes around it. */
const MAX_MESSAGE_BYTES = MAX_OBJECT_BYTES + 1024;

export class Exchanges {
  private readonly states = new WeakMap<object, ConnectionState>();
  /** How far the views that have had a mismatch are trusted, until their next answer begins. */
  private readonly distrust = new LRUCache<string, number>({ max: 256 });

  constructor(private readonly counts: Counts) {}

  /** `outgoing` is `request` as it would go to an API server. */
  async request(request: CloudRequest, outgoing: OutgoingRequest, carrier: Carrier): Promise<CloudResponse> {
    for (let attempt = 1; ; attempt++) {
      const call = this.callFor(request);
      try {
        return await this.attempt(call, request, outgoing, carrier);
      } catch (error) {
        releaseSlot(call);
        call.upload?.destroy();
        // The gateway has done nothing with a request whose base it lacks. Any other mismatch is in a list.
        if (!(error instanceof WrongBase) || attempt === MAX_ATTEMPTS) throw asLinkError(error);
      }
    }
  }

  private callFor({ method, path, headers, credentialMode, held }: CloudRequest): Call {
    const parsed = parseRequest(method, path);
    const [verb, name] = parsed.kind === "resource" ? [parsed.verb, `${parsed.namespace}/${parsed.name}`] : ["", path];
    const isOfMany = verb === "list" || verb === "watch";
    const topic = { identity: identityOf(credentialMode, headers), kind: kindOf(parsed), name: isOfMany ? verb : name };
    const call = {
      content: contentOf(method, path, parsed),
      held,
      topic,
      isWatch: verb === "watch",
      view: undefined,
      sorted: [],
    };
    if (!held || !isOfMany) return call;
    const level = this.distrust.get(held.key) ?? TRUSTED;
    const sorted = level === UNUSED ? [] : (held.objects?.sorted() ?? []);
    const newest = held.checkpoint ?? sorted.reduce((max, { version }) => Math.max(max, version), 0);
    const id = createHash("sha256").update(held.key).digest("base64url").slice(0, 8);
    const view = { id, version: level === UNUSED ? 0 : newest, isDetailed: level === DETAILED || undefined };
    return { ...call, view, sorted };
  }

  private async attempt(
    call: Call,
    request: CloudRequest,
    outgoing: OutgoingRequest,
    carrier: Carrier,
  ): Promise<CloudResponse> {
    const bodyFor = (connection: object): Buffer | Readable => {
      const state =
        this.states.get(connection) ??
        new ConnectionState((signal) => carrier.openBookmarks(connection as Connection, signal));
      this.states.set(connection, state);
      return encodeRequest(call, request, outgoing, state);
    };
    const response = await carrier.send({
      ...outgoing,
      credentialMode: "node",
      method: "POST",
      path: PATHS.api,
      headers: {},
      bodyFor,
    });
    const { body: source } = response;
    if (call.upload) source.once("close", () => call.upload?.destroy());
    try {
      if (response.status !== REFUSED.unknownBase) return await this.readAnswer(call, source);
      call.sent?.state.slots.clear();
      call.sent?.state.issued.clear();
      throw new WrongBase("the gateway lacks the request's base");
    } catch (error) {
      source.destroy();
      throw error;
    }
  }

  private async readAnswer(call: Call, source: Readable): Promise<CloudResponse> {
    const { held, view, sorted, sent } = call;
    if (!sent) throw new Error("an answer came before its request");
    const { state, exchange } = sent;
    const reader = new MessageReader(source, (length) => {
      if (length > MAX_MESSAGE_BYTES) throw new WireError(`a message of ${length} bytes is too long`);
      this.counts.codedBytes += length;
    });
    const first = await reader.read();
    if (first.type !== MESSAGE.head) throw new WireError("it has no head");
    const { status, headers } = exchange.decodeHead(first.fields);
    const keep = (): void => {
      state.slots.keep(sent.keepIn, call.topic, exchange.slot);
      sent.keepIn = 0;
    };
    const encoding = status === 200 && view ? encodingOfContentType(headers["content-type"]) : undefined;
    if (held && encoding) this.distrust.delete(held.key);
    if (held && encoding && view?.watch) {
      keep();
      const decoder = new WatchDecoder(reader, encoding, call.content === "objects" ? sorted : undefined);
      // The request lasts as long as the watch, and must not keep replaced objects alive.
      call.sorted = [];
      const remove = state.addWatch(view.watch, decoder);
      source.once("close", remove);
      return { status, headers, body: source, events: this.events(decoder, source, held.key, remove) };
    }
    const decodeOther = ({ type, fields }: Message): Buffer[] => {
      try {
        if (type === MESSAGE.whole) return [exchange.decodeWhole(fields)];
        if (type === MESSAGE.held && encoding) return heldParts(fields, sorted, encoding);
        throw new WireError("it has a message of an unknown type");
      } catch (error) {
        if (error instanceof WrongBase) this.onMismatch(call);
        throw error;
      }
    };
    // A whole body is a part of the slot, so that is kept only once the first message shows what the body is.
    const parts = bodyParts(reader, call.content === "objects" && !headers["content-encoding"], decodeOther, keep);
    const verified = encoding && view?.version ? await verifyStart(parts, reader) : parts;
    const body = bodyOf(verified, source, this.counts);
    return { status, headers, body: body.once("close", () => releaseSlot(call)) };
  }

  private onMismatch({ held, view, sent }: Call): void {
    // The first mismatch of a list mostly means that an object is gone.
    const level = view && !view.isDetailed ? DETAILED : UNUSED;
    if (level === UNUSED) this.counts.wrongBases++;
    if (held) this.distrust.set(held.key, level);
    else sent?.state.slots.clear();
  }

  /** After a wrong base the watch just ends. Its reflector resumes it, and that event then comes whole. */
  private async *events(
    decoder: WatchDecoder,
    source: Readable,
    key: string,
    onEnd: () => void,
  ): AsyncGenerator<WatchEvent[]> {
    let [counted, isComplete] = [0, false];
    try {
      for await (const batch of decoder.batches()) {
        this.counts.plainBytes += decoder.plainBytes - counted;
        counted = decoder.plainBytes;
        yield batch;
      }
      isComplete = true;
    } catch (error) {
      if (!(error instanceof WireError)) throw error;
      this.distrust.set(key, UNUSED);
      if (!(error instanceof WrongBase)) throw asLinkError(error);
      this.counts.wrongBases++;
    } finally {
      onEnd();
      release(source, isComplete);
    }
  }
}
