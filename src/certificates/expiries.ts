/** Tells when each certificate expires. None can be renewed offline, so the first limits an outage. */
import { splitBundle } from "./ca-bundle.js";
import { validityOf } from "./key-pair.js";

export interface Expiry {
  kind: keyof typeof EFFECTS;
  /** In ms since 1970. */
  at: number;
  /** What happens afterwards. */
  effect: string;
}

const EFFECTS = {
  client: "the node cannot reconnect without a new token or certificate",
  serving: "pods cannot reach the API through the hub",
  pool: "this hub cannot join its pool, and site Leases stop here",
  ca: "neither the node nor its pods trust the cluster",
};

export function expiriesOf(
  { cert, ca }: { cert?: string | undefined; ca?: string | undefined },
  serving: string | undefined,
  pool?: string,
): Expiry[] {
  // During a rotation the bundle has an old CA too, which nothing needs for long.
  const certificates = { client: [cert], serving: [serving], pool: [pool], ca: splitBundle(ca ?? "") };
  return (["client", "serving", "pool", "ca"] as const)
    .map((kind) => {
      const ends = certificates[kind].flatMap((pem) => (pem ? validityOf(pem).to : []));
      return { kind, at: Math.max(...ends), effect: EFFECTS[kind] };
    })
    .filter(({ at }) => Number.isFinite(at))
    .sort((a, b) => a.at - b.at);
}
