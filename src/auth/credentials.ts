/** Reads what a request offers as proof of who sent it. */
import type { IncomingMessage } from "node:http";
import { asObject, asString, failure, StatusError } from "../kube/index.js";

const PROTOCOLS = "sec-websocket-protocol";
/** A browser's WebSocket cannot set headers, so Kubernetes takes the token as a subprotocol. */
const TOKEN_PROTOCOL = "base64url.bearer.authorization.k8s.io.";

/**
 * The request's bearer token, if it has one. A token among the WebSocket protocols is taken out of the request, so
 * that the cloud sees no credential but the one that was confirmed.
 */
export function takeToken({ headers }: Pick<IncomingMessage, "headers">): string | undefined {
  const protocols = headers[PROTOCOLS]?.split(",").map((protocol) => protocol.trim()) ?? [];
  const carriers = protocols.filter((protocol) => protocol.startsWith(TOKEN_PROTOCOL));
  if (carriers.length > 0) {
    headers[PROTOCOLS] = protocols.filter((protocol) => !protocol.startsWith(TOKEN_PROTOCOL)).join(", ");
    if (!headers[PROTOCOLS]) delete headers[PROTOCOLS];
  }
  const offered = headers.authorization ?? carriedToken(carriers, headers[PROTOCOLS] !== undefined);
  if (offered === undefined) return undefined;
  const token = /^bearer ([!-~]+)$/i.exec(offered)?.[1];
  if (!token) throw new StatusError(failure(401, "Unauthorized"));
  return token;
}

/** The API server wants one token, in base64url with no padding, and another subprotocol that it can answer with. */
function carriedToken([carrier, ...more]: string[], hasOtherProtocol: boolean): string | undefined {
  if (carrier === undefined) return undefined;
  const encoded = carrier.slice(TOKEN_PROTOCOL.length);
  if (more.length > 0 || !hasOtherProtocol || !/^[\w-]+$/.test(encoded))
    throw new StatusError(failure(401, "Unauthorized"));
  return `Bearer ${Buffer.from(encoded, "base64url")}`;
}

/** In a fixed order, as they are part of the identity. */
export function impersonationOf(message: IncomingMessage): Record<string, string[]> {
  const names = Object.keys(message.headers).filter((name) => name.startsWith("impersonate-"));
  if (names.length === 0) return {};
  return Object.fromEntries(names.sort().map((name) => [name, message.headersDistinct[name] ?? []]));
}

export interface Claims {
  subject: string;
  /** In ms since 1970. */
  expiresAt?: number | undefined;
  /** The pod that the token lives and dies with, with its `namespace/name` as `key`. */
  pod?: { key: string; uid: string } | undefined;
}

/** What a JWT says of itself, which means something only once the cloud has accepted it. Other tokens say nothing. */
export function claimsOf(token: string): Claims {
  try {
    const claims = asObject(JSON.parse(Buffer.from(token.split(".")[1] ?? "", "base64url").toString()));
    const { namespace, pod } = asObject(claims["kubernetes.io"]);
    const { name, uid } = asObject(pod);
    return {
      subject: asString(claims.sub),
      expiresAt: typeof claims.exp === "number" ? claims.exp * 1000 : undefined,
      pod: name ? { key: `${asString(namespace)}/${asString(name)}`, uid: asString(uid) } : undefined,
    };
  } catch {
    return { subject: "" };
  }
}
