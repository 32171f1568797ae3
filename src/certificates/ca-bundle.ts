/** Inspects a bundle of CA certificates. During a CA rotation the bundle holds both the old CA and the new one. */
import { X509Certificate } from "node:crypto";

/** The CA bundle in use. `changedAt` is when this process saw it replaced, in ms since 1970, or 0. */
export interface CaBundle {
  ca: string | undefined;
  changedAt: number;
}

/** The minimum time between two signing requests during a CA rotation. */
const MIN_RENEWAL_GAP_MS = 10_000;

/** Splits a bundle into the PEM text of each certificate. */
export function splitBundle(bundle: string): string[] {
  return bundle.split(/(?=-----BEGIN )/).filter(Boolean);
}

function parse(bundle: string): X509Certificate[] {
  return splitBundle(bundle).map((pem) => new X509Certificate(pem));
}

function startOf({ validFrom }: X509Certificate): number {
  return Date.parse(validFrom);
}

/** When the bundle's newest certificate became valid, in ms since 1970. */
export function newestStartIn(bundle: string): number {
  return Math.max(...parse(bundle).map(startOf));
}

function issuersOf(chain: string, authorities: X509Certificate[]): X509Certificate[] {
  const certificates = parse(chain);
  return authorities.filter(({ publicKey }) => certificates.some((each) => each.verify(publicKey)));
}

/** Whether a CA of the bundle signed the certificate or its chain. Dates and names are not checked. */
function isSignedBy(chain: string, bundle: string): boolean {
  return issuersOf(chain, parse(bundle)).length > 0;
}

/**
 * Returns when to request a certificate from the CA that succeeds this chain's issuer, or infinity if the bundle has no
 * successor. The cluster may still sign with the old CA, or keep several CAs permanently, so each wait is longer than
 * the last.
 */
export function rotationTime(chain: string, receivedAt: number, { ca, changedAt }: CaBundle): number {
  const authorities = parse(ca ?? "");
  const issuers = issuersOf(chain, authorities);
  const successors = authorities.filter(
    (each) =>
      !issuers.includes(each) &&
      issuers.every((issuer) => startOf(each) >= startOf(issuer) && !issuer.verify(each.publicKey)),
  );
  if (successors.length === 0) return Number.POSITIVE_INFINITY;
  const rotatingSince = Math.max(changedAt, ...successors.map(startOf));
  if (receivedAt < rotatingSince) return rotatingSince;
  return receivedAt + Math.max(MIN_RENEWAL_GAP_MS, (receivedAt - rotatingSince) / 2);
}

/**
 * Returns a function that tells whether the cluster has stopped trusting a certificate's CA. A certificate that the
 * bundle never verified does not count, because pods may trust other CAs than the node does.
 */
export function retiredIssuerCheck(
  credentials: () => { ca?: string | undefined; cert?: string | undefined },
  /** Whether the certificate came from the cluster's signer, which also signs the nodes' certificates. */
  fromSigner: boolean,
): (cert: string) => boolean {
  let last: { cert: string; ca: string; wasTrusted: boolean; isRetired: boolean } | undefined;
  return (cert) => {
    const { ca, cert: nodeCert } = credentials();
    if (!ca) return false;
    if (last?.cert === cert && last.ca === ca) return last.isRetired;
    const isTrusted = isSignedBy(cert, ca);
    const wasTrusted = isTrusted || (last?.cert === cert && last.wasTrusted);
    const isRetired = !isTrusted && (wasTrusted || (fromSigner && isSignedBy(nodeCert ?? "", ca)));
    last = { cert, ca, wasTrusted, isRetired };
    return isRetired;
  };
}
