/** Reads a request's bearer token and impersonation headers. */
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
  const tokenProtocols = protocols.filter((protocol) => protocol.startsWith(TOKEN_PROTOCOL));
  if (tokenProtocols.length > 0) {
    headers[PROTOCOLS] = protocols.filter((protocol) => !protocol.startsWith(TOKEN_PROTOCOL)).join(", ");
    if (!headers[PROTOCOLS]) delete headers[PROTOCOLS];
  }
  const offered = headers.authorization ?? protocolToken(tokenProtocols, headers[PROTOCOLS] !== undefined);
  if (offered === undefined) return undefined;
  const token = /^bearer ([!-~]+)$/i.exec(offered)?.[1];
  if (!token) throw new StatusError(failure(401, "Unauthorized"));
  return token;
}

/** The API server wants one token, in base64url with no padding, and another subprotocol that it can answer with. */
function protocolToken([first, ...more]: string[], hasOtherProtocol: boolean): string | undefined {
  if (first === undefined) return undefined;
  const encoded = first.slice(TOKEN_PROTOCOL.length);
  if (more.length > 0 || !hasOtherProtocol || !/^[\w-]+$/.test(encoded))
    throw new StatusError(failure(401, "Unauthorized"));
  return `Bearer ${Buffer.from(encoded, "base64url")}`;
}

/** The impersonation headers. They are sorted, because they are hashed into the identity. */
export function impersonationOf(message: IncomingMessage): Record<string, string[]> {
  const names = Object.keys(message.headers).filter((name) => name.startsWith("impersonate-"));
  if (names.length === 0) return {};
  return Object.fromEntries(names.sort().map((name) => [name, message.headersDistinct[name] ?? []]));
}

export interface Claims {
  subject: string;
  /** In ms since 1970. */
  expiresAt?: number | undefined;
  /** The pod that the token is bound to. `key` is its `namespace/name`. */
  pod?: { key: string; uid: string } | undefined;
}

/** A JWT's claims, which are not verified here. Trust them only after the cloud has accepted the token. */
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
