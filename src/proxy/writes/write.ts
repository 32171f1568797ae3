import { type Encoding, encodingOfContentType, type ResourceRequest } from "../../kube/index.js";
import type { Exchange } from "../context.js";
import { checkDeclaredLength, checkNesting, readBody } from "../limits/body.js";

/** A write whose body has been read. */
export interface Write extends Exchange<ResourceRequest> {
  body: Buffer;
  contentType: string;
}

export async function readWrite(exchange: Exchange<ResourceRequest>): Promise<Write> {
  const { message, asker, signal } = exchange;
  const contentType = message.headers["content-type"] ?? "";
  if (exchange.body) return { ...exchange, body: exchange.body, contentType };
  checkDeclaredLength(message);
  const body = await readBody(message, asker.allowance?.meter(signal)?.take);
  if (encodingOfBody(exchange) === "json") checkNesting(body);
  return { ...exchange, body, contentType };
}

export function encodingOfBody({ message }: Exchange): Encoding | undefined {
  const contentType = message.headers["content-type"] ?? "application/json";
  return contentType.includes("patch+json") ? "json" : encodingOfContentType(contentType);
}

export function isRequestTo(
  request: ResourceRequest,
  verb: string,
  group: string,
  resource: string,
  subresource = "",
): boolean {
  return (
    request.verb === verb &&
    request.group === group &&
    request.resource === resource &&
    request.subresource === subresource
  );
}
