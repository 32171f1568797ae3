/** What a hub knows when it picks the source of a pool-scoped view. */
export interface Facts {
  /**
   * `vouched`: a leader keeps the copy current. `ahead`: none does, but it is newer than the disk.
   * `barred`: this hub leads, or it or the leader may not read the view. `lacking`: anything else.
   */
  copy: "vouched" | "ahead" | "lacking" | "barred";
  /** The pool's changes have lately taken too long to arrive. */
  isTooSlow?: boolean;
  hasCloud: boolean;
  hasLeader: boolean;
  isOnDisk: boolean;
  /** For how long this hub has wanted the view with no leader vouching for it. */
  waitedMs: number;
}

/** `expected`: the pool, which should have it in a moment. */
export type PoolOrigin = "pool" | "expected" | "cloud" | undefined;

/** Going to the cloud with a view on disk is a resumed watch. Without one it is a whole list, and worth more patience. */
export const GRACE_MS = { resume: 3_000, list: 10_000 };

export function chooseOrigin({ copy, isTooSlow, hasCloud, hasLeader, isOnDisk, waitedMs }: Facts): PoolOrigin {
  if (isTooSlow && hasCloud) return "cloud";
  if (copy === "vouched") return "pool";
  const awaitsList = hasLeader && !isOnDisk;
  const graceMs = awaitsList ? GRACE_MS.list : GRACE_MS.resume;
  if (copy !== "barred" && (hasCloud || awaitsList) && waitedMs < graceMs) return "expected";
  if (hasCloud) return "cloud";
  return copy === "ahead" ? "pool" : undefined;
}
