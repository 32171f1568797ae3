import { type Clock, race, systemClock } from "../../base/index.js";
import type { Cloud } from "../../cloud/index.js";
import type { Leader } from "../contract.js";
import { type Condition, type Etcd, EtcdError, singleKey, type Write } from "../etcd/client.js";
import { encodeJson } from "../etcd/keys.js";
import type { Roster } from "./roster.js";

/** One connection to etcd, and the etcd lease that ends with it. */
export interface Session {
  etcd: Etcd;
  lease: string;
  roster: Roster;
}

/** One period as leader. */
export interface Term extends Session {
  /** Writes only if this hub still holds the leader key, and throws otherwise. Resolves to the revision. */
  write(writes: Write[]): Promise<number>;
}

export type OwnLink = Pick<Cloud, "link" | "linkChanged">;

/** A dead leader's key expires after 8 s, which leaves its successor about half of the 15 s allowed for a failover. */
export const LEASE = { seconds: 8, renewMs: 2_000, maxUnanswered: 32 };
/** After a lost election, this gives the watch time to deliver the winner's key. */
const RETRY_MS = 100;

/**
 * Campaigns whenever the hub's own link is up, and runs `lead` for each term that it wins. It resigns when the link
 * drops. The leader key has the session's lease, so etcd deletes it if the hub dies.
 */
export async function campaign(
  session: Session,
  self: Leader,
  ownLink: OwnLink,
  lead: (term: Term, signal: AbortSignal) => Promise<void>,
  signal: AbortSignal,
  clock: Clock = systemClock,
): Promise<void> {
  const { etcd, lease, roster } = session;
  const key = roster.keys.leader;
  const value = encodeJson(key, { ...self, term: lease });
  const fence: Condition[] = [{ key, value }];
  const hasLink = (): boolean => ownLink.link.state === "online";
  const waitFor = async (condition: () => boolean, until: AbortSignal): Promise<void> => {
    while (!condition() && !until.aborted)
      await race(until, [(any) => roster.changed.next(any), (any) => ownLink.linkChanged.next(any)]);
  };
  const write = async (writes: Write[]): Promise<number> => {
    const revision = await etcd.write(fence, writes);
    if (revision === undefined) throw new EtcdError("another hub has taken the lead");
    return revision;
  };

  for (;;) {
    await waitFor(() => hasLink() && !roster.leader, signal);
    if (signal.aborted) return;
    const vacant: Condition[] = [{ key, revision: roster.entry(key)?.revision ?? 0 }];
    const wonAt = await etcd.write(vacant, [{ put: key, value, lease }]);
    if (wonAt === undefined) {
      await clock.sleep(RETRY_MS, signal);
      continue;
    }
    await waitFor(() => roster.revision >= wonAt, signal);
    await race(signal, [
      (term) => waitFor(() => !hasLink() || roster.leader?.term !== lease, term),
      (term) => lead({ ...session, write }, term),
    ]);
    if (signal.aborted) return;
    await etcd.write(fence, [{ remove: singleKey(key) }, { remove: singleKey(roster.keys.leaderStatus) }]);
    await waitFor(() => roster.leader?.term !== lease, signal);
  }
}

/**
 * Calls `renew` at a steady pace until `signal` aborts. Rejects if a renewal fails, or too many have no response. It
 * does not wait for the previous response, which may be queued behind a download.
 */
export function keepLeaseAlive(
  renew: () => Promise<void>,
  signal: AbortSignal,
  clock: Clock = systemClock,
): Promise<void> {
  return new Promise((resolve, reject) => {
    let unanswered = 0;
    const repeat = async (): Promise<void> => {
      for (;;) {
        await clock.sleep(LEASE.renewMs, signal);
        if (signal.aborted) return;
        if (++unanswered > LEASE.maxUnanswered) throw new Error("no answer to the renewals of this hub's lease");
        renew().then(() => unanswered--, reject);
      }
    };
    repeat().then(resolve, reject);
  });
}
