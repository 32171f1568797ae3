import { connect, type Socket } from "node:net";
import { constants } from "node:os";

export interface Address {
  /** A name or an IP address, without brackets. */
  host: string;
  port: number;
}

/** Opens the TCP connection to a server or its proxy. It rejects when `signal` aborts. */
export type Dial = (address: Address, signal: AbortSignal) => Promise<Socket>;

const DEFAULT_PORTS: Record<string, number> = { "http:": 80, "https:": 443, "socks5:": 1080, "socks5h:": 1080 };

/** Node gives each of a name's addresses 250 ms, less than one round trip on a mobile or satellite link. */
const ADDRESS_ATTEMPT_MS = 2_000;

/** Lets the kernel find dead connections that have no ping of their own: HTTP/1.1 and upgraded ones. */
const KEEP_ALIVE_MS = 30_000;

export function addressOf(url: URL): Address {
  return { host: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port || DEFAULT_PORTS[url.protocol]) };
}

export const dialTcp: Dial = (address, signal) =>
  new Promise((resolve, reject) => {
    const socket = connect({ ...address, signal, autoSelectFamilyAttemptTimeout: ADDRESS_ATTEMPT_MS });
    socket.on("error", reject);
    socket.once("connect", () => resolve(socket.setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS)));
  });

/**
 * Asks the kernel whether the connection was reset. node:http2 can miss a reset that arrives during a write, and then
 * stays silent. `remoteAddress` is cached, so this goes to the handle; without one, the silence is found by a ping.
 */
export function hasLostPeer(socket: Socket): boolean {
  const handle = (socket as { _handle?: { getpeername?(into: object): number } })._handle;
  return handle?.getpeername?.({}) === -constants.errno.ENOTCONN;
}
