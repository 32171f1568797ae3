import { createPrivateKey, sign, X509Certificate } from "node:crypto";
import { createSecureContext, type SecureContext } from "node:tls";
import { nodeCertificate } from "../../test/fleet/simulated-node.js";
import type { CertificateAuthority } from "../../test/lab/index.js";

export const nameOf = (number: number): string => `node-${String(number).padStart(5, "0")}`;

/** DER: a tag and a two-byte length. */
const HEADER_BYTES = 4;
const ECDSA_WITH_SHA256 = Buffer.from("300a06082a8648ce3d040302", "hex");

/** A certificate for each node, made by signing one again under another name. The lab's way takes ten times as long. */
export async function certificatesFor(ca: CertificateAuthority, count: number): Promise<SecureContext[]> {
  const { cert, key } = await nodeCertificate({ ca }, nameOf(0));
  const [{ raw }, caKey] = [new X509Certificate(cert), createPrivateKey(ca.key)];
  const body = Buffer.from(raw.subarray(HEADER_BYTES, 2 * HEADER_BYTES + raw.readUInt16BE(HEADER_BYTES + 2)));
  const nameAt = body.indexOf(nameOf(0));
  return Array.from({ length: count }, (_, number) => {
    body.write(nameOf(number), nameAt);
    const signature = sign("sha256", body, caKey);
    const bits = Buffer.from([0x03, signature.length + 1, 0, ...signature]);
    const der = Buffer.concat([raw.subarray(0, HEADER_BYTES), body, ECDSA_WITH_SHA256, bits]);
    der.writeUInt16BE(der.length - HEADER_BYTES, 2);
    const pem = `-----BEGIN CERTIFICATE-----\n${der.toString("base64").replace(/.{64}/g, "$&\n").trim()}\n-----END CERTIFICATE-----\n`;
    return createSecureContext({ cert: pem, key, ca: ca.cert });
  });
}
