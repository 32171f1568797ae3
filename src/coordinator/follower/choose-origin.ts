export type ReplicaState =
  /** A leader keeps the replica current. */
  | "current"
  /** No leader does, but the replica is newer than the disk. */
  | "ahead"
  /** This hub is the leader or in a drill, or the cloud does not let it or the leader read the view. */
  | "excluded"
  | "unavailable";

/** What a hub knows when it picks the source of a pool-scoped view. */
export interface OriginInputs {
  replica: ReplicaState;
  /** The pool's changes have lately taken too long to arrive. */
  isTooSlow?: boolean;
  hasCloud: boolean;
  hasLeader: boolean;
  isOnDisk: boolean;
  /** How long this hub has wanted the view while its replica was not current. */
  waitedMs: number;
}

/** `expected` means that the reader should wait, because the pool is likely to have the view in a moment. */
export type PoolOrigin = "pool" | "expected" | "cloud" | undefined;

/** How long to wait for the pool. A view on disk costs the cloud only a resumed watch, and any other a whole list. */
export const GRACE_MS = { resume: 3_000, list: 10_000 };

export function chooseOrigin({
  replica,
  isTooSlow,
  hasCloud,
  hasLeader,
  isOnDisk,
  waitedMs,
}: OriginInputs): PoolOrigin {
  if (isTooSlow && hasCloud) return "cloud";
  if (replica === "current") return "pool";
  const awaitsList = hasLeader && !isOnDisk;
  const graceMs = awaitsList ? GRACE_MS.list : GRACE_MS.resume;
  if (replica !== "excluded" && (hasCloud || awaitsList) && waitedMs < graceMs) return "expected";
  if (hasCloud) return "cloud";
  return replica === "ahead" ? "pool" : undefined;
}
