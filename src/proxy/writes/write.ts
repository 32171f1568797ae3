import { type Encoding, encodingOfContentType, type ResourceRequest } from "../../kube/index.js";
import type { RequestContext } from "../context.js";
import { checkDeclaredLength, checkNesting, readBody } from "../limits/body.js";

/** A write whose body has been read. */
export interface Write extends RequestContext<ResourceRequest> {
  body: Buffer;
  contentType: string;
}

export async function readWrite(context: RequestContext<ResourceRequest>): Promise<Write> {
  const { message, principal, signal } = context;
  const contentType = message.headers["content-type"] ?? "";
  if (context.body) return { ...context, body: context.body, contentType };
  checkDeclaredLength(message);
  const body = await readBody(message, principal.memoryBudget?.meter(signal)?.take);
  if (encodingOfBody(context) === "json") checkNesting(body);
  return { ...context, body, contentType };
}

export function encodingOfBody({ message }: RequestContext): Encoding | undefined {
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
