/** A program that prints a new key and its signing request. */
import { KeyObject, webcrypto } from "node:crypto";
import { Pkcs10CertificateRequestGenerator, SubjectAlternativeNameExtension } from "@peculiar/x509";
import type { CertificateSpec } from "./certificate-spec.js";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };

const { commonName, organizations, dnsNames, ips }: CertificateSpec = JSON.parse(process.argv[2] ?? "");
const keys = await webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
const names = [
  ...dnsNames.map((value) => ({ type: "dns" as const, value })),
  ...ips.map((value) => ({ type: "ip" as const, value })),
];
const request = await Pkcs10CertificateRequestGenerator.create({
  name: [...organizations.map((group) => ({ O: [group] })), { CN: [commonName] }],
  keys,
  signingAlgorithm: ALGORITHM,
  extensions: names.length > 0 ? [new SubjectAlternativeNameExtension(names)] : [],
});
process.stdout.write(
  JSON.stringify({
    request: `${request.toString("pem")}\n`,
    key: KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }),
  }),
);
