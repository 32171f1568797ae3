/** What the hubs of a pool tell each other about site Leases. The field names are stored in etcd. */

export const NOTICE_TOPIC = "site-leases-v1";
/** Twice what the settings can name, since a widened setting keeps its narrower claims. */
const MAX_CLAIMS = 256;
/** No peer can keep kubelet's heartbeat from the cloud. */
const PATTERN = /^(?!kube-node-lease\/)[^/]{1,63}\/[^/]{1,253}$/;

/** A stale notice is harmless, as from a restored etcd: a promise holds until its claim ends, and an end is final. */
export interface Notice {
  /** The pool and generation in which the claims are made. */
  home: string;
  claims: { id: string; pattern: string }[];
  /** The peers' claims that this hub has promised. */
  promises: { id: string; node: string }[];
  /** Claims that peers have promised to this hub, and by which no client leads any more. */
  ended: string[];
  withdrawn: string[];
}

/** Leaves out whatever is malformed. */
export function checkedNotice(value: Partial<Notice> | undefined): Notice {
  const listOf = <Item>(items: Item[] | undefined): Item[] => (Array.isArray(items) ? items : []);
  const hasId = (item: { id: unknown } | undefined): boolean => typeof item?.id === "string" && item.id.length <= 64;
  return {
    home: String(value?.home),
    claims: listOf(value?.claims)
      .filter((claim) => hasId(claim) && typeof claim.pattern === "string" && PATTERN.test(claim.pattern))
      .slice(0, MAX_CLAIMS),
    promises: listOf(value?.promises).filter(hasId),
    ended: listOf(value?.ended),
    withdrawn: listOf(value?.withdrawn),
  };
}
