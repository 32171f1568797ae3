/** Makes CAs and signs certificates. Its library is large, so a hub never imports it. */
import { createPrivateKey, KeyObject, randomBytes, type webcrypto } from "node:crypto";
import * as x509 from "@peculiar/x509";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
/** A node's clock may be behind, as when its hardware clock keeps local time. */
const BACKDATE_MS = 24 * 3_600_000;

/** Both are PEM. */
export interface Authority {
  cert: string;
  key: string;
}

export interface CertificateContents {
  subject: Partial<Record<"CN" | "O" | "OU", string>>;
  /** Both are in ms since 1970. By default it is valid from a day ago. */
  validFrom?: number;
  expiresAt: number;
  usages?: ("serverAuth" | "clientAuth")[];
  names?: { type: "ip" | "dns"; value: string }[];
}

export async function newKey(): Promise<{ publicKey: webcrypto.CryptoKey; key: string }> {
  const { publicKey, privateKey } = await crypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
  return { publicKey, key: KeyObject.from(privateKey).export({ type: "pkcs8", format: "pem" }).toString() };
}

export function publicKeyOf(cert: string): x509.PublicKey {
  return new x509.X509Certificate(cert).publicKey;
}

/** One with `names` can also be a server's certificate. */
export async function newAuthority(contents: CertificateContents): Promise<Authority> {
  const { publicKey, key } = await newKey();
  const { keyCertSign, digitalSignature } = x509.KeyUsageFlags;
  const cert = await create(contents, publicKey, key, nameOf(contents), [
    new x509.BasicConstraintsExtension(true, 0, true),
    new x509.KeyUsagesExtension(keyCertSign | (contents.names ? digitalSignature : 0), true),
    await x509.SubjectKeyIdentifierExtension.create(publicKey, false, crypto),
  ]);
  return { cert, key };
}

export async function sign(
  authority: Authority,
  publicKey: x509.PublicKeyType,
  contents: CertificateContents,
): Promise<string> {
  const issuer = new x509.X509Certificate(authority.cert);
  return create(contents, publicKey, authority.key, issuer.subjectName, [
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey, false, crypto),
  ]);
}

async function create(
  contents: CertificateContents,
  publicKey: x509.PublicKeyType,
  issuerKey: string,
  issuer: x509.Name,
  extensions: x509.Extension[],
): Promise<string> {
  const { validFrom = Date.now() - BACKDATE_MS, expiresAt, usages, names } = contents;
  const der = new Uint8Array(createPrivateKey(issuerKey).export({ type: "pkcs8", format: "der" }));
  const certificate = await x509.X509CertificateGenerator.create(
    {
      serialNumber: `01${randomBytes(15).toString("hex")}`,
      notBefore: new Date(validFrom),
      notAfter: new Date(expiresAt),
      subject: nameOf(contents),
      issuer,
      publicKey,
      signingKey: await crypto.subtle.importKey("pkcs8", der, ALGORITHM, false, ["sign"]),
      signingAlgorithm: ALGORITHM,
      extensions: [
        ...extensions,
        ...(usages ? [new x509.ExtendedKeyUsageExtension(usages.map((usage) => x509.ExtendedKeyUsage[usage]))] : []),
        ...(names ? [new x509.SubjectAlternativeNameExtension(names)] : []),
      ],
    },
    crypto,
  );
  return `${certificate.toString("pem")}\n`;
}

/** Each value is marked as text, because the library would read one that begins with `#` as bytes. */
function nameOf({ subject }: CertificateContents): x509.Name {
  return new x509.Name(Object.entries(subject).map(([type, utf8String]) => ({ [type]: [{ utf8String }] })));
}
