import { race, sleep } from "../../base/index.js";
import type { Cloud } from "../../cloud/index.js";
import type { Leader } from "../contract.js";
import { type Condition, type Etcd, EtcdError, singleKey, type Write } from "../etcd/client.js";
import { encodeJson } from "../etcd/keys.js";
import type { Roster } from "./roster.js";

/** One connection to etcd, and the lease that ends with it. */
export interface Session {
  etcd: Etcd;
  lease: string;
  roster: Roster;
}

/** A time as leader. */
export interface Term extends Session {
  /** Writes only while this hub holds the leader's key. Throws otherwise; resolves to the revision. */
  write(writes: Write[]): Promise<number>;
}

export type OwnLink = Pick<Cloud, "link" | "linkChanged">;

/** Time for the news of who won to arrive. */
const RETRY_MS = 100;

/** Stands for election whenever the hub has a link of its own, and runs `lead` for each term that it wins. */
export async function campaign(
  session: Session,
  self: Leader,
  ownLink: OwnLink,
  lead: (term: Term, signal: AbortSignal) => Promise<void>,
  signal: AbortSignal,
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
      await sleep(RETRY_MS, signal);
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
