/**
 * Finds out whether etcd answers before gRPC is let near it. gRPC never closes a socket on which the handshake
 * hangs, so a frozen etcd would cost one for each try, and it hides why a handshake failed.
 */
import { connect as connectHttp2 } from "node:http2";
import { connect as connectTcp, isIP } from "node:net";
import { checkServerIdentity, connect as connectTls, type PeerCertificate, TLSSocket } from "node:tls";

export interface TlsCredentials {
  ca: string;
  cert?: string;
  key?: string;
}

/** etcd is on the site's own network. */
const LIMIT_MS = 4_000;

export function portOf(url: URL): number {
  return Number(url.port) || (url.protocol === "https:" ? 443 : 80);
}

/**
 * Rejects unless etcd speaks HTTP/2 to this hub. For TLS to an IP address it resolves to a name in the certificate
 * that it verified: gRPC always sends a server name, and Node does not allow an address as one.
 */
export function knock(url: URL, tls: TlsCredentials | undefined): Promise<string | undefined> {
  const [host, port] = [url.hostname.replace(/^\[|\]$/g, ""), portOf(url)];
  const socket = tls
    ? connectTls({ ...tls, host, port, ALPNProtocols: ["h2"], ...(!isIP(host) && { servername: host }) })
    : connectTcp({ host, port });
  const session = connectHttp2(url, { createConnection: () => socket });
  let timer: NodeJS.Timeout;
  return new Promise<string | undefined>((resolve, reject) => {
    let name: string | undefined;
    timer = setTimeout(() => reject(new Error(`no answer within ${LIMIT_MS / 1000} s`)), LIMIT_MS);
    socket.on("error", reject).prependOnceListener("secureConnect", () => {
      if (socket instanceof TLSSocket && isIP(host)) name = nameIn(socket.getPeerCertificate());
    });
    session.on("error", reject).on("close", () => reject(new Error("it closed the connection")));
    session.on("remoteSettings", () => resolve(name));
  }).finally(() => {
    clearTimeout(timer);
    session.destroy();
    socket.destroy();
  });
}

function nameIn(certificate: PeerCertificate): string | undefined {
  const names = [...(certificate.subjectaltname ?? "").matchAll(/(?:^|, )DNS:([\w.-]+)/g)].map(([, name]) => name);
  return [...names, String(certificate.subject?.CN)].find(
    (name) => name && /^[\w.-]+$/.test(name) && !isIP(name) && !checkServerIdentity(name, certificate),
  );
}
