import { KeyObject, randomBytes, webcrypto } from "node:crypto";
import { writeFileSync } from "node:fs";
import { isIP } from "node:net";
import { join } from "node:path";
import * as x509 from "@peculiar/x509";
import { scratchDir } from "./scratch.js";

x509.cryptoProvider.set(webcrypto as Crypto);

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const DAY_MS = 86_400_000;

/** A certificate and its key, as PEM text and as files. */
export interface Credential {
  cert: string;
  key: string;
  certFile: string;
  keyFile: string;
}

export interface CertificateOptions {
  commonName: string;
  /** Kubernetes reads the subject's organizations as the user's groups. */
  groups?: string[];
  /** Names and addresses. With any, the certificate can serve as well as be a client's. */
  hosts?: string[];
  /** From now. A negative one gives a certificate that has expired. */
  lifetimeMs?: number;
}

export interface CertificateAuthority extends Credential {
  issue(options: CertificateOptions): Promise<Credential>;
}

const signers = new WeakMap<CertificateAuthority, { name: x509.Name; keys: CryptoKeyPair }>();

/** A root, or with `parent` an intermediate CA. */
export async function createCa(
  commonName = "edgehub-lab-ca",
  { parent, lifetimeMs = 365 * DAY_MS }: { parent?: CertificateAuthority; lifetimeMs?: number } = {},
): Promise<CertificateAuthority> {
  const dir = scratchDir("pki");
  const caKeys = await newKeys();
  const { keyCertSign, digitalSignature } = x509.KeyUsageFlags;
  const own = { name: new x509.Name([{ CN: [commonName] }]), keys: caKeys };
  const signer = (parent && signers.get(parent)) ?? own;
  const ca = await x509.X509CertificateGenerator.create({
    ...serialAndValidity(lifetimeMs),
    subject: own.name,
    issuer: signer.name,
    publicKey: caKeys.publicKey,
    signingKey: signer.keys.privateKey,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(keyCertSign | digitalSignature, true),
      await x509.SubjectKeyIdentifierExtension.create(caKeys.publicKey),
    ],
  });

  async function issue({ commonName, groups = [], hosts = [], lifetimeMs = 30 * DAY_MS }: CertificateOptions) {
    const keys = await newKeys();
    const { clientAuth, serverAuth } = x509.ExtendedKeyUsage;
    const names = hosts.map((value) => ({ type: isIP(value) ? ("ip" as const) : ("dns" as const), value }));
    const certificate = await x509.X509CertificateGenerator.create({
      ...serialAndValidity(lifetimeMs),
      subject: [...groups.map((group) => ({ O: [group] })), { CN: [commonName] }],
      issuer: ca.subjectName,
      publicKey: keys.publicKey,
      signingKey: caKeys.privateKey,
      signingAlgorithm: ALGORITHM,
      extensions: [
        new x509.KeyUsagesExtension(digitalSignature, true),
        await x509.AuthorityKeyIdentifierExtension.create(caKeys.publicKey),
        new x509.ExtendedKeyUsageExtension(names.length ? [clientAuth, serverAuth] : [clientAuth]),
        ...(names.length ? [new x509.SubjectAlternativeNameExtension(names)] : []),
      ],
    });
    return save(dir, certificate, keys);
  }

  const authority = { ...save(dir, ca, caKeys), issue };
  signers.set(authority, own);
  return authority;
}

function newKeys(): Promise<CryptoKeyPair> {
  return webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]) as Promise<CryptoKeyPair>;
}

function serialAndValidity(lifetimeMs: number) {
  const now = Date.now();
  return {
    serialNumber: `01${randomBytes(8).toString("hex")}`,
    // Backdated only a little, as a renewal is due at a share of the whole period.
    notBefore: new Date(now + Math.min(lifetimeMs, 0) - 1000),
    notAfter: new Date(now + lifetimeMs),
  };
}

function save(dir: string, certificate: x509.X509Certificate, keys: CryptoKeyPair): Credential {
  const cert = `${certificate.toString("pem")}\n`;
  const key = KeyObject.from(keys.privateKey).export({ type: "sec1", format: "pem" }).toString();
  const certFile = join(dir, `${certificate.serialNumber}.crt`);
  const keyFile = join(dir, `${certificate.serialNumber}.key`);
  writeFileSync(certFile, cert);
  writeFileSync(keyFile, key, { mode: 0o600 });
  return { cert, key, certFile, keyFile };
}
