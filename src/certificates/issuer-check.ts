import { isSignedBy } from "./ca-bundle.js";

/**
 * Returns a check of whether the cluster has given up a certificate's CA. A certificate that the bundle never
 * verified proves nothing, since pods may trust other authorities than the node does.
 */
export function retiredIssuerCheck(
  credentials: () => { ca?: string | undefined; cert?: string | undefined },
  /** The certificate came from the cluster's signer, which also signs the nodes' certificates. */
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
