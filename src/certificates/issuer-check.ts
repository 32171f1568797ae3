import { isSignedBy } from "./ca-bundle.js";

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
