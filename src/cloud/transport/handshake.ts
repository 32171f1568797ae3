import { once } from "node:events";
import { isIP, type Socket } from "node:net";
import { type ConnectionOptions, connect } from "node:tls";
import { addressOf, codeOf, messageOf } from "../../base/index.js";
import { type Credentials, LinkError, type LinkFailure } from "../contract.js";
import { checkServerName, proxyContext, trusting } from "../credentials/trust.js";
import type { Dial } from "./dial.js";
import { tunnel } from "./tunnel.js";

/** The way to one API server. */
export interface Route {
  url: URL;
  proxy: URL | undefined;
  tlsServerName: string | undefined;
  dial: Dial;
}

const FAILURES: Record<string, LinkFailure> = {
  ECONNREFUSED: "refused",
  ECONNRESET: "reset",
  EPIPE: "reset",
  ETIMEDOUT: "stalled",
};

/** Names a failure that came before any request was sent. */
export function failureToConnect(error: unknown, otherwise: LinkFailure): LinkError {
  if (error instanceof LinkError) return error;
  const code = codeOf(error) ?? "";
  const failure = FAILURES[code] ?? (/^ERR_(SSL|TLS)_/.test(code) ? "tls" : otherwise);
  // OpenSSL's message is a line of its internals; its reason is the readable part.
  const detail = code.startsWith("ERR_SSL_")
    ? `TLS failed: ${(error as { reason?: string }).reason}`
    : messageOf(error);
  return new LinkError(failure, false, detail || code);
}

async function secure(socket: Socket, name: string, options: ConnectionOptions, signal: AbortSignal): Promise<Socket> {
  // No session is ever passed in, so no connection can inherit the identity of another.
  const secured = connect({ ...options, socket, host: name, servername: isIP(name) ? undefined : name });
  secured.on("error", (error) => socket.destroy(error));
  try {
    await once(secured, "secureConnect", { signal });
  } catch (error) {
    throw failureToConnect(error, "tls");
  }
  return secured;
}

/** Takes a new TCP connection through the route's proxy, if it has one, to the server's port. */
export async function passProxy(tcp: Socket, { url, proxy }: Route, signal: AbortSignal, ca?: string): Promise<Socket> {
  if (!proxy) return tcp;
  const trust = (): ConnectionOptions => ({ secureContext: proxyContext(ca), checkServerIdentity: checkServerName });
  const socket = proxy.protocol === "https:" ? await secure(tcp, addressOf(proxy).host, trust(), signal) : tcp;
  await tunnel(socket, proxy, addressOf(url), signal);
  return socket;
}

/** Takes a new TCP connection through the proxy and TLS, to where HTTP can begin. */
export async function handshake(
  tcp: Socket,
  route: Route,
  { ca, cert, key, insecureSkipTlsVerify }: Credentials,
  protocols: string[],
  signal: AbortSignal,
): Promise<Socket> {
  const { url, tlsServerName } = route;
  const socket = await passProxy(tcp, route, signal, ca);
  if (url.protocol === "http:") return socket;
  const options = { ...trusting(ca), cert, key, rejectUnauthorized: !insecureSkipTlsVerify, ALPNProtocols: protocols };
  return secure(socket, tlsServerName ?? addressOf(url).host, options, signal);
}
