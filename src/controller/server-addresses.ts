import { TLSSocket } from "node:tls";
import { addressOf } from "../base/index.js";
import { type Credentials, handshake, type Route } from "../cloud/index.js";
import { canonicalAddresses } from "./addresses.js";

/** The result is cached briefly, so that many CSRs at once cost one handshake and a new certificate is soon seen. */
const CACHE_MS = 10_000;
const HANDSHAKE_TIMEOUT_MS = 30_000;

/**
 * Reads the addresses in the API server's own certificate. They include a load balancer's, which no object in the
 * cluster names.
 */
export function serverAddresses(route: Route, credentials: () => Credentials): () => Promise<string[]> {
  let last: { at: number; addresses: Promise<string[]> } | undefined;
  return () => {
    if (!last || performance.now() - last.at > CACHE_MS)
      last = { at: performance.now(), addresses: read(route, credentials()) };
    return last.addresses;
  };
}

async function read(route: Route, credentials: Credentials): Promise<string[]> {
  const signal = AbortSignal.timeout(HANDSHAKE_TIMEOUT_MS);
  const tcp = await route.dial(addressOf(route.proxy ?? route.url), signal);
  try {
    const socket = await handshake(tcp, route, credentials, ["http/1.1"], signal);
    const names = (socket instanceof TLSSocket && socket.getPeerCertificate().subjectaltname) || "";
    socket.destroy();
    const certified = [...names.matchAll(/(?:^|, )IP Address:([^,]+)/g)].map(([, address = ""]) => address);
    return canonicalAddresses([addressOf(route.url).host, ...certified]);
  } finally {
    tcp.destroy();
  }
}
