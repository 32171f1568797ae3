import type { Asker } from "../../cache/asker.js";
import type { Cache } from "../../cache/cache.js";
import type { Cloud } from "../../cloud/contract.js";
import { codecFor } from "../../kube/codecs.js";
import { acceptedForms, type Encoding, encodingOfContentType } from "../../kube/forms.js";
import type { ResourceRequest } from "../../kube/request.js";
import { type Answer, type Wire, wholeAnswer } from "../answer.js";
import type { Exchange } from "../exchange.js";

/** A write whose body has been read. */
export interface Write extends Exchange<ResourceRequest> {
  body: Buffer;
  encoding: Encoding;
  cache: Cache;
  cloud: Cloud;
}

/** One kind of write that a node needs answered while the cloud is away. */
export interface StandIn {
  matches(request: ResourceRequest, asker: Asker): boolean;
  /** Asking twice does no harm, so it also stands in for a cloud that stalls or answers 5xx. */
  repeatable?: boolean;
  /** Sees the cloud's answer, with its body uncompressed. */
  learn?(write: Write, wire: Wire, body: Buffer): Promise<void>;
  /** Nothing means a 503. */
  answer(write: Write, maybeSent: boolean): Promise<Answer | undefined>;
}

/** Lets a feature see or change a write before it is sent, online and offline. */
export interface WriteHook {
  matches(request: ResourceRequest, asker: Asker): boolean;
  /** Returns the body to send. It must not wait for the cloud, and a body that it cannot read goes unchanged. */
  rewrite(request: ResourceRequest, contentType: string, body: Buffer): Buffer | Promise<Buffer>;
  /** The cloud's status, or nothing if it did not answer. `body` is what was sent. */
  settled?(request: ResourceRequest, body: Buffer, status: number | undefined): void | Promise<void>;
}

export function encodingOfBody({ message }: Exchange): Encoding | undefined {
  const contentType = message.headers["content-type"] ?? "application/json";
  return contentType.includes("patch+json") ? "json" : encodingOfContentType(contentType);
}

export function accepts({ message }: Exchange, encoding: Encoding): boolean {
  return acceptedForms(message.headers.accept, false, null).includes(encoding);
}

/** An answer made here, in the encoding of the request. */
export function localAnswer(write: Write, status: number, body: Buffer, asOf?: number): Answer | undefined {
  const headers = { "content-type": codecFor(write.encoding).contentType };
  return accepts(write, write.encoding) ? wholeAnswer({ source: "cache", asOf }, status, headers, body) : undefined;
}

export function is(request: ResourceRequest, verb: string, group: string, resource: string, subresource = ""): boolean {
  return (
    request.verb === verb &&
    request.group === group &&
    request.resource === resource &&
    request.subresource === subresource
  );
}
