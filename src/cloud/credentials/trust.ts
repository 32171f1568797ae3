/**
 * Verifies certificates by Go's rules, so that the hub trusts what kubectl and kubelet trust. Node's own rules differ:
 * a chain must end at a self-signed root, and a server's common name may stand in for its alternative names.
 */
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import {
  createSecureContext,
  type PeerCertificate,
  type SecureContext,
  type SecureContextOptions,
  type Server,
} from "node:tls";

/** Options for `tls.connect`, `https.request` and `createSecureContext`. With no `ca`, Node's authorities apply. */
export function trusting(
  ca: string | undefined,
): SecureContextOptions & { checkServerIdentity: typeof checkServerName } {
  return { ...(ca && { ca, allowPartialTrustChain: holdsIntermediate(ca) }), checkServerIdentity: checkServerName };
}

/** Only alternative names count, and a wildcard stands for one whole label. */
export function checkServerName(host: string, { raw, subjectaltname }: PeerCertificate): Error | undefined {
  const certificate = new X509Certificate(raw);
  const rules = { subject: "never", partialWildcards: false } as const;
  if (isIP(host) ? certificate.checkIP(host) : certificate.checkHost(host.replace(/\.$/, ""), rules)) return undefined;
  const message = `Hostname/IP does not match certificate's altnames: ${host} is not among ${subjectaltname ?? "its names"}`;
  return Object.assign(new Error(message), { code: "ERR_TLS_CERT_ALTNAME_INVALID" });
}

/** Gives a server its certificate, and the authorities of its clients' certificates. */
export function trustClients(server: Server, options: SecureContextOptions & { ca: string }): void {
  const allowPartialTrustChain = holdsIntermediate(options.ca);
  server.setSecureContext({ ...options, allowPartialTrustChain });
  if (!allowPartialTrustChain) return;
  // Node's servers drop that option, and have no public way to their context.
  (server as { _sharedCreds?: SecureContext })._sharedCreds?.context.setAllowPartialTrustChain();
}

/** For an HTTPS proxy: Node's authorities, and the cluster's, against which client-go checks a proxy. */
export function proxyContext(ca: string | undefined): SecureContext {
  const secureContext = createSecureContext({ allowPartialTrustChain: true });
  // Node 20 leaves the extra authorities out of a context that is changed in any way.
  for (const pem of [extraAuthorities(), ca]) if (pem) secureContext.context.addCACert(pem);
  return secureContext;
}

/** Each parsed certificate lingers until a full garbage collection, so the last answer is kept. */
let lastBundle: { ca: string; holdsIntermediate: boolean } | undefined;

/** With partial chains OpenSSL names its errors differently, so they are allowed only where they matter. */
function holdsIntermediate(ca: string): boolean {
  if (lastBundle?.ca !== ca) {
    const blocks = ca.match(/-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g) ?? [];
    const certificates = blocks.map((block) => new X509Certificate(block));
    lastBundle = { ca, holdsIntermediate: certificates.some((each) => !each.verify(each.publicKey)) };
  }
  return lastBundle.holdsIntermediate;
}

function extraAuthorities(): string | undefined {
  try {
    return readFileSync(process.env.NODE_EXTRA_CA_CERTS ?? "", "utf8");
  } catch {
    return undefined;
  }
}
