import type { Asker } from "../cache/index.js";
import { LinkError } from "../cloud/index.js";
import { codecFor, acceptedForms, type Encoding, type ResourceRequest } from "../kube/index.js";
import { type Answer, statusOf, type Wire, wholeAnswer, type Attempt, type Exchange, CloudFault, withFallback, plainBytes, unlessWireError, type Middleware, onWrite, type Write, encodingOfBody } from "../proxy/index.js";
/** A write whose body is JSON or protobuf. */
export interface DecodableWrite extends Write {
  encoding: Encoding;
}

/** Handles one kind of write that a node needs answered while the cloud is away. */
export interface StandIn {
  matches(request: ResourceRequest, asker: Asker): boolean;
  /** Sending it twice does no harm, so the handler also answers when the cloud stalls or answers 5xx. */
  repeatable?: boolean;
  /** Sees the cloud's answer, with its body uncompressed. */
  learn?(write: DecodableWrite, wire: Pick<Wire, "status" | "headers">, body: Buffer): Promise<void>;
  /** Nothing means a 503. */
  answer(write: DecodableWrite, maybeSent: boolean): Promise<Answer | undefined>;
}

/** Sends the handler's writes to the cloud, and lets the handler answer those that the cloud does not. */
export function middlewareOf(handler: StandIn): Middleware {
  const intercept = onWrite(
    (request, asker) => handler.matches(request, asker),
    async (read, send) => {
      const write = { ...read, encoding: encodingOfBody(read) ?? "json" };
      const fromCloud = async (attempt?: Attempt): Promise<Answer> => {
        const answer = await send({ attempt });
        if (handler.repeatable && statusOf(answer) >= 500) throw new CloudFault(answer);
        const wire = answer.is === "whole" ? answer : answer.is === "object" ? answer.wire : undefined;
        if (wire && handler.learn)
          await plainBytes(wire)
            .then((body) => handler.learn?.(write, wire, body))
            .catch(unlessWireError);
        return answer;
      };
      const locally = (maybeSent: boolean): Promise<Answer | undefined> =>
        handler.answer(write, maybeSent).catch(unlessWireError);
      if (handler.repeatable) return withFallback(write, fromCloud, () => locally(true));
      return fromCloud().catch(
        async (error) => (error instanceof LinkError && (await locally(error.maybeSent))) || Promise.reject(error),
      );
    },
  );
  return (exchange, next) => {
    const isHandled = exchange.message.method !== "GET" && exchange.cache.keeps && encodingOfBody(exchange);
    return isHandled ? intercept(exchange, next) : next(exchange);
  };
}

export function accepts({ message }: Exchange, encoding: Encoding): boolean {
  return acceptedForms(message.headers.accept, false, null).includes(encoding);
}

/** An answer made here, in the encoding of the request. */
export function localAnswer(write: DecodableWrite, status: number, body: Buffer, asOf?: number): Answer | undefined {
  const headers = { "content-type": codecFor(write.encoding).contentType };
  return accepts(write, write.encoding) ? wholeAnswer({ source: "cache", asOf }, status, headers, body) : undefined;
}
