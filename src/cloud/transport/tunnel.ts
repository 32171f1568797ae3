import { once } from "node:events";
import { isIPv4, type Socket } from "node:net";
import { unescape as percentDecoded } from "node:querystring";
import { formatHostPort, type HostPort } from "../../base/index.js";
import { LinkError } from "../contract.js";

/** A proxy's response to CONNECT is a few short lines. */
const MAX_RESPONSE_BYTES = 16 * 1024;

/** Asks the HTTP or SOCKS proxy at the other end of `socket` for a tunnel to `target`. */
export function tunnel(socket: Socket, proxy: URL, target: HostPort, signal: AbortSignal): Promise<void> {
  const ask = proxy.protocol.startsWith("socks") ? socksConnect : httpConnect;
  return ask(socket, proxy, target, (count) => take(socket, count, signal));
}

type Take = (count: number) => Promise<Buffer>;

/** Reads exactly `count` bytes, so that the bytes after the proxy's response stay in the socket. */
async function take(socket: Socket, count: number, signal: AbortSignal): Promise<Buffer> {
  for (;;) {
    const bytes: Buffer | null = socket.read(count);
    if (bytes?.length === count) return bytes;
    if (bytes || socket.destroyed) throw new LinkError("reset", false, "the proxy closed the connection");
    await once(socket, "readable", { signal });
  }
}

function proxyError(proxy: URL, what: string): LinkError {
  return new LinkError("unreachable", false, `the proxy at ${proxy.host} ${what}`);
}

async function httpConnect(socket: Socket, proxy: URL, { host, port }: HostPort, take: Take): Promise<void> {
  const authority = formatHostPort({ host, port });
  const login = Buffer.from(`${percentDecoded(proxy.username)}:${percentDecoded(proxy.password)}`).toString("base64");
  const authorization = proxy.username ? `Proxy-Authorization: Basic ${login}\r\n` : "";
  socket.write(`CONNECT ${authority} HTTP/1.1\r\nHost: ${authority}\r\n${authorization}\r\n`);
  let response = (await take("HTTP/1.1 200".length)).toString("latin1");
  const status = /^HTTP\/1\.[01] (\d{3})$/.exec(response)?.[1];
  if (!status) throw proxyError(proxy, "does not speak HTTP");
  if (status === "407") throw proxyError(proxy, "wants a valid user name and password (407)");
  if (!status.startsWith("2")) throw proxyError(proxy, `answered ${status} to CONNECT`);
  while (!/\n\r?\n/.test(response.slice(-3))) {
    if (response.length > MAX_RESPONSE_BYTES) throw proxyError(proxy, "sent too long a response to CONNECT");
    response += (await take(1)).toString("latin1");
  }
}

const SOCKS = { version: 5, open: 0, password: 2, connect: 1, ipv4: 1, name: 3, ipv6: 4 };

function withLength(text: string): number[] {
  const bytes = Buffer.from(text);
  return [bytes.length, ...bytes];
}

/** RFC 1928, with the password of RFC 1929. The proxy resolves names. */
async function socksConnect(socket: Socket, proxy: URL, { host, port }: HostPort, take: Take): Promise<void> {
  const methods = proxy.username ? [SOCKS.open, SOCKS.password] : [SOCKS.open];
  socket.write(Buffer.from([SOCKS.version, methods.length, ...methods]));
  const [version, method = -1] = await take(2);
  if (version !== SOCKS.version) throw proxyError(proxy, "does not speak SOCKS 5");
  if (!methods.includes(method)) throw proxyError(proxy, "wants a user name and password");
  if (method === SOCKS.password) {
    const login = [proxy.username, proxy.password].flatMap((part) => withLength(percentDecoded(part)));
    socket.write(Buffer.from([1, ...login]));
    if ((await take(2))[1] !== 0) throw proxyError(proxy, "refused the user name and password");
  }
  const address = isIPv4(host) ? [SOCKS.ipv4, ...host.split(".").map(Number)] : [SOCKS.name, ...withLength(host)];
  socket.write(Buffer.from([SOCKS.version, SOCKS.connect, 0, ...address, port >> 8, port & 0xff]));
  const [, reply, , kind, nameLength = 0] = await take(5);
  if (reply !== 0) throw proxyError(proxy, `could not connect (SOCKS reply ${reply})`);
  const restOfAddress = kind === SOCKS.ipv4 ? 3 : kind === SOCKS.ipv6 ? 15 : nameLength;
  await take(restOfAddress + 2);
}
