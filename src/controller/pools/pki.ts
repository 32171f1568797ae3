/** A generation's CA, and the certificates that it signs. */
import { createPrivateKey, KeyObject, randomBytes, type webcrypto } from "node:crypto";
import * as x509 from "@peculiar/x509";
import type { Authority } from "./state.js";

/** The common name of every voter's certificate. etcd accepts no other from a peer. */
export const VOTER_NAME = "edgehub-pool-voter";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
/** A node's clock may be behind, as when its hardware clock keeps local time. */
const BACKDATE_MS = 24 * 3_600_000;

export async function newAuthority(generation: string, lifetimeMs: number): Promise<Authority> {
  const keys = await newKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned(
    {
      ...serialAndValidity(Date.now() + lifetimeMs),
      name: [{ CN: [`edgehub-pool ${generation}`] }],
      keys,
      signingAlgorithm: ALGORITHM,
      extensions: [
        new x509.BasicConstraintsExtension(true, 0, true),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
        await x509.SubjectKeyIdentifierExtension.create(keys.publicKey, false, crypto),
      ],
    },
    crypto,
  );
  return { cert: pemOf(certificate), key: privatePemOf(keys), expiresAt: certificate.notAfter.getTime() };
}

export async function newVoterKey(): Promise<{ publicKey: webcrypto.CryptoKey; key: string }> {
  const keys = await newKeys();
  return { publicKey: keys.publicKey, key: privatePemOf(keys) };
}

export function publicKeyOf(cert: string): x509.PublicKey {
  return new x509.X509Certificate(cert).publicKey;
}

/** etcd checks the address that a peer connects from, which is 127.0.0.1 for a peer on the same machine. */
export function signVoter(
  authority: Authority,
  publicKey: x509.PublicKeyType,
  address: string,
  lifetimeMs: number,
): Promise<string> {
  const names = [...new Set([address, "127.0.0.1"])].map((value) => ({ type: "ip" as const, value }));
  return sign(authority, publicKey, VOTER_NAME, lifetimeMs, [
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
    new x509.SubjectAlternativeNameExtension(names),
  ]);
}

/** Only the key comes from the hub's request. */
export function signHub(
  authority: Authority,
  publicKey: ArrayBuffer,
  node: string,
  lifetimeMs: number,
): Promise<string> {
  const usage = new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.clientAuth]);
  return sign(authority, publicKey, `system:node:${node}`, lifetimeMs, [usage]);
}

async function sign(
  authority: Authority,
  publicKey: x509.PublicKeyType,
  commonName: string,
  lifetimeMs: number,
  extensions: x509.Extension[],
): Promise<string> {
  const issuer = new x509.X509Certificate(authority.cert);
  const der = new Uint8Array(createPrivateKey(authority.key).export({ type: "pkcs8", format: "der" }));
  const certificate = await x509.X509CertificateGenerator.create(
    {
      ...serialAndValidity(Math.min(Date.now() + lifetimeMs, authority.expiresAt)),
      subject: [{ CN: [commonName] }],
      issuer: issuer.subjectName,
      publicKey,
      signingKey: await crypto.subtle.importKey("pkcs8", der, ALGORITHM, false, ["sign"]),
      signingAlgorithm: ALGORITHM,
      extensions: [
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
        await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey, false, crypto),
        ...extensions,
      ],
    },
    crypto,
  );
  return pemOf(certificate);
}

function newKeys(): Promise<webcrypto.CryptoKeyPair> {
  return crypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
}

function serialAndValidity(expiresAt: number): { serialNumber: string; notBefore: Date; notAfter: Date } {
  return {
    serialNumber: `01${randomBytes(15).toString("hex")}`,
    notBefore: new Date(Date.now() - BACKDATE_MS),
    notAfter: new Date(expiresAt),
  };
}

function pemOf(certificate: x509.X509Certificate): string {
  return `${certificate.toString("pem")}\n`;
}

function privatePemOf({ privateKey }: webcrypto.CryptoKeyPair): string {
  return KeyObject.from(privateKey).export({ type: "pkcs8", format: "pem" }).toString();
}
