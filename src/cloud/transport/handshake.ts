import { once } from "node:events";
import { isIP, type Socket } from "node:net";
import { type ConnectionOptions, connect } from "node:tls";
import { addressOf, codeOf, messageOf } from "../../base/index.js";
import { type Credentials, LinkError, type LinkFailure } from "../contract.js";
import { checkServerName, proxyContext, tlsTrustOptions } from "../credentials/trust.js";
import type { Dial } from "./dial.js";
import { tunnel } from "./tunnel.js";

/** How to reach one API server. */
export interface Route {
  url: URL;
  proxy: URL | undefined;
  tlsServerName: string | undefined;
  dial: Dial;
  streamWindowBytes?: number | undefined;
  /** Replaces the usual check of the name in the server's certificate. */
  checkServerIdentity?: typeof checkServerName | undefined;
}

const FAILURES: Record<string, LinkFailure> = {
  ECONNREFUSED: "refused",
  ECONNRESET: "reset",
  EPIPE: "reset",
  ETIMEDOUT: "stalled",
};

/** Classifies an error that occurred before any request was sent. */
export function connectError(error: unknown, otherwise: LinkFailure): LinkError {
  if (error instanceof LinkError) return error;
  const code = codeOf(error) ?? "";
  const failure = FAILURES[code] ?? (/^ERR_(SSL|TLS)_/.test(code) ? "tls" : otherwise);
  // OpenSSL's message describes its internals. Its `reason` is the readable part.
  const detail = code.startsWith("ERR_SSL_")
    ? `TLS failed: ${(error as { reason?: string }).reason}`
    : messageOf(error);
  return new LinkError(failure, false, detail || code);
}

async function secure(socket: Socket, name: string, options: ConnectionOptions, signal: AbortSignal): Promise<Socket> {
  // TLS sessions are never resumed, so no connection can inherit the identity of another.
  const secured = connect({ ...options, socket, host: name, servername: isIP(name) ? undefined : name });
  secured.on("error", (error) => socket.destroy(error));
  try {
    await once(secured, "secureConnect", { signal });
  } catch (error) {
    throw connectError(error, "tls");
  }
  return secured;
}

/** Opens a tunnel to the server on a new TCP connection, if the route has a proxy. */
export async function tunnelThroughProxy(
  tcp: Socket,
  { url, proxy }: Route,
  signal: AbortSignal,
  ca?: string,
): Promise<Socket> {
  if (!proxy) return tcp;
  const trust = (): ConnectionOptions => ({ secureContext: proxyContext(ca), checkServerIdentity: checkServerName });
  const socket = proxy.protocol === "https:" ? await secure(tcp, addressOf(proxy).host, trust(), signal) : tcp;
  await tunnel(socket, proxy, addressOf(url), signal);
  return socket;
}

/** Runs the proxy and TLS handshakes on a new TCP connection. The result is ready for HTTP. */
export async function handshake(
  tcp: Socket,
  route: Route,
  { ca, cert, key, insecureSkipTlsVerify }: Credentials,
  protocols: string[],
  signal: AbortSignal,
): Promise<Socket> {
  const { url, tlsServerName, checkServerIdentity } = route;
  const socket = await tunnelThroughProxy(tcp, route, signal, ca);
  if (url.protocol === "http:") return socket;
  const options = {
    ...tlsTrustOptions(ca),
    ...(checkServerIdentity && { checkServerIdentity }),
    cert,
    key,
    rejectUnauthorized: !insecureSkipTlsVerify,
    ALPNProtocols: protocols,
  };
  return secure(socket, tlsServerName ?? addressOf(url).host, options, signal);
}
