/** Questions about a bundle of CA certificates. During a rotation it holds the old CA and the new one. */
import { X509Certificate } from "node:crypto";

/** The CA bundle in use. `changedAt` is when this process saw it replaced, in ms since 1970, or 0. */
export interface CaBundle {
  ca: string | undefined;
  changedAt: number;
}

/** The shortest time between two requests that a rotation causes. */
const MIN_RENEWAL_GAP_MS = 10_000;

/** Each certificate's PEM text. */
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
export function isSignedBy(chain: string, bundle: string): boolean {
  return issuersOf(chain, parse(bundle)).length > 0;
}

/**
 * When to ask for a certificate from the CA that replaces this one's issuer. It is infinite if the bundle has no such
 * CA. The cluster may still sign with the old CA, or keep several for good, so each wait is longer than the last.
 */
export function rotationTime(chain: string, arrivedAt: number, { ca, changedAt }: CaBundle): number {
  const authorities = parse(ca ?? "");
  const issuers = issuersOf(chain, authorities);
  const successors = authorities.filter(
    (each) =>
      !issuers.includes(each) &&
      issuers.every((issuer) => startOf(each) >= startOf(issuer) && !issuer.verify(each.publicKey)),
  );
  if (successors.length === 0) return Number.POSITIVE_INFINITY;
  const rotatingSince = Math.max(changedAt, ...successors.map(startOf));
  if (arrivedAt < rotatingSince) return rotatingSince;
  return arrivedAt + Math.max(MIN_RENEWAL_GAP_MS, (arrivedAt - rotatingSince) / 2);
}
