import type { IncomingMessage } from "node:http";
import type { Asker } from "../cache/asker.js";
import type { Headers } from "../cloud/contract.js";
import type { ApiRequest } from "../kube/request.js";

/** One request, once it is parsed and identified. */
export interface Exchange<Request extends ApiRequest = ApiRequest> {
  message: IncomingMessage;
  request: Request;
  asker: Asker;
  /** Aborts when the client goes away. */
  signal: AbortSignal;
}

/** These describe one connection, and end with it. */
const HOP_BY_HOP = new Set(
  "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding upgrade host expect http2-settings".split(
    " ",
  ),
);

/** A `Connection` header names one or two others, and each is compared with every header. */
const MOST_NAMED_HEADERS = 32;

function namesIn(connection: string): string[] {
  return connection
    .toLowerCase()
    .split(",", MOST_NAMED_HEADERS)
    .map((name) => name.trim());
}

export function endToEnd(headers: Headers): Headers {
  const named = headers.connection ? namesIn(String(headers.connection)) : [];
  const kept: Headers = {};
  for (const name in headers) {
    if (!HOP_BY_HOP.has(name) && !named.includes(name) && !name.startsWith(":")) kept[name] = headers[name];
  }
  return kept;
}

export function isCredentialHeader(name: string): boolean {
  return name === "authorization" || name.startsWith("impersonate-");
}

/** The client's headers, with only those credentials that its identity was made from. */
export function upstreamHeaders({ message, asker }: Pick<Exchange, "message" | "asker">): Headers {
  const headers = endToEnd(message.headers);
  for (const name in headers) if (isCredentialHeader(name)) delete headers[name];
  return Object.assign(headers, asker.credentials);
}
