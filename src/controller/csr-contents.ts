/** What a PKCS #10 request asks for. */
export interface CsrContents {
  /** Each part of the subject, such as `["CN", "system:node:edge-1"]`. */
  subject: [type: string, value: string][];
  /** Its alternative names. The types that a hub uses are `dns` and `ip`. */
  names: { type: string; value: string }[];
  /** In DER. An invalid request has none. */
  publicKey?: ArrayBuffer;
  /** Why the request is invalid, if it is. */
  fault?: string;
}

/** A request must be exactly one PEM block, so that the signer cannot read a different block than we did. */
const ONE_BLOCK = /^\s*-----BEGIN CERTIFICATE REQUEST-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE REQUEST-----\s*$/;
/** A hub's request is under 2 KB. */
const MAX_REQUEST_LENGTH = 16 * 1024;
const EXTENSION_REQUEST = "1.2.840.113549.1.9.14";
/** Key usage, alternative names and extended key usage. The signer takes usages from the CSR's spec alone. */
const EXPECTED_EXTENSIONS = new Set(["2.5.29.15", "2.5.29.17", "2.5.29.37"]);
const MIN_RSA_BITS = 2048;

/** `request` is the CSR's `spec.request`. */
export async function readCsr(request: string): Promise<CsrContents> {
  const faulty = (fault: string): CsrContents => ({ subject: [], names: [], fault });
  if (request.length > MAX_REQUEST_LENGTH) return faulty("the request is too large");
  const [, base64] = ONE_BLOCK.exec(Buffer.from(request, "base64").toString()) ?? [];
  if (!base64) return faulty("the request is not exactly one PEM block");
  const x509 = await import("@peculiar/x509");
  try {
    const csr = new x509.Pkcs10CertificateRequest(new Uint8Array(Buffer.from(base64, "base64")));
    const { attributes, extensions } = csr;
    if (!(await csr.verify(crypto))) return faulty("the request's signature is not its key's");
    const { modulusLength = MIN_RSA_BITS } = csr.publicKey.algorithm as { modulusLength?: number };
    if (modulusLength < MIN_RSA_BITS) return faulty(`the RSA key has fewer than ${MIN_RSA_BITS} bits`);
    if (attributes.length > 1 || attributes.some(({ type, values }) => type !== EXTENSION_REQUEST || values.length > 1))
      return faulty("the request has attributes beyond one list of extensions");
    const unexpected = extensions.find(({ type }) => !EXPECTED_EXTENSIONS.has(type));
    if (unexpected) return faulty(`the request asks for extension ${unexpected.type}`);
    return {
      publicKey: csr.publicKey.rawData,
      subject: csr.subjectName
        .toJSON()
        .flatMap((part) => Object.entries(part))
        .flatMap(([type, values]) => values.map((value): [string, string] => [type, value])),
      names: extensions.flatMap((each) =>
        each instanceof x509.SubjectAlternativeNameExtension ? each.names.toJSON() : [],
      ),
    };
  } catch {
    return faulty("the request cannot be read, or its signature cannot be checked");
  }
}
