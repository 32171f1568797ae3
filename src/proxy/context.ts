import type { IncomingMessage } from "node:http";
import type { Attempt, Cache, Principal } from "../cache/index.js";
import type { Cloud, Headers } from "../cloud/index.js";
import { type ApiRequest, type ParsedRead, parseRead, type Query, type ResourceRequest } from "../kube/index.js";
import { isUpgrade } from "./server/upgrade.js";
import type { Transformer } from "./transformer.js";

/** One request, once it is parsed and its sender is known. Middleware adds the optional fields. */
export interface RequestContext<Request extends ApiRequest = ApiRequest> {
  message: IncomingMessage;
  request: Request;
  principal: Principal;
  /** Aborts when the client goes away. */
  signal: AbortSignal;
  cloud: Cloud;
  /** The cache on disk, or the one in memory where the request is kept off the disk. */
  cache: Cache;
  /** Changes the objects that this client gets. */
  transformer?: Transformer | undefined;
  /** Set where the request uses the node's shared view in place of its sender's own. */
  share?: Share | undefined;
  /** A write's body, once it has been read from `message`. */
  body?: Buffer | undefined;
  /** Set where the cache may answer a write if the cloud takes too long. */
  attempt?: Attempt | undefined;
}

/** Permission to use the node's shared view. */
export interface Share {
  /** The node's principal, with this client's name. */
  owner: Principal;
  /** For a read, the query of the shared view. */
  query?: Query | undefined;
  /** Aborts when the sender loses the permission. */
  revoked?: AbortSignal | undefined;
}

/** Equal reads share one request object, so each is parsed once for the `Accept` that it last came with. */
const parsedReads = new WeakMap<ResourceRequest, { accept: string | undefined; read: ParsedRead }>();

/** What a GET asks for. */
export function readOf({ request, message }: Pick<RequestContext<ResourceRequest>, "request" | "message">): ParsedRead {
  const { accept } = message.headers;
  const known = parsedReads.get(request);
  if (known && known.accept === accept) return known.read;
  const read = parseRead(request, accept);
  parsedReads.set(request, { accept, read });
  return read;
}

/** Hop-by-hop headers, which a proxy must not forward (RFC 9110, section 7.6.1). */
const HOP_BY_HOP = new Set(
  "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding upgrade host expect http2-settings".split(
    " ",
  ),
);

/** Bounds the work for a long `Connection` header, each of whose names is compared with every header. */
const MAX_NAMED_HEADERS = 32;

function namesIn(connection: string): string[] {
  return connection
    .toLowerCase()
    .split(",", MAX_NAMED_HEADERS)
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

function isCredentialHeader(name: string): boolean {
  return name === "authorization" || name.startsWith("impersonate-");
}

/** The client's headers, with only those credentials that its identity was made from. */
export function upstreamHeaders({ message, principal }: Pick<RequestContext, "message" | "principal">): Headers {
  const headers = endToEnd(message.headers);
  for (const name in headers) if (isCredentialHeader(name)) delete headers[name];
  return Object.assign(headers, principal.credentials);
}

/** Whether the request reads or writes objects. Discovery, logs, exec and the like do not. */
export function isForObjects(context: RequestContext): context is RequestContext<ResourceRequest> {
  const { request, message } = context;
  return request.kind === "resource" && request.verb !== "other" && (request.verb === "watch" || !isUpgrade(message));
}
