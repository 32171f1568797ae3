import { race, sleep } from "../base/index.js";
import type { Cloud } from "../cloud/index.js";
import type { Leader } from "./contract.js";
import { type Condition, type Etcd, EtcdError, only, type Write } from "./etcd.js";
import { sealJson } from "./layout.js";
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
  const value = sealJson(key, { ...self, term: lease });
  const fence: Condition[] = [{ key, value }];
  const hasLink = (): boolean => ownLink.link.state === "online";
  const when = async (holds: () => boolean, until: AbortSignal): Promise<void> => {
    while (!holds() && !until.aborted)
      await race(until, [(any) => roster.changed.next(any), (any) => ownLink.linkChanged.next(any)]);
  };
  const write = async (writes: Write[]): Promise<number> => {
    const revision = await etcd.write(fence, writes);
    if (revision === undefined) throw new EtcdError("another hub has taken the lead");
    return revision;
  };

  for (;;) {
    await when(() => hasLink() && !roster.leader, signal);
    if (signal.aborted) return;
    const vacant: Condition[] = [{ key, revision: roster.entry(key)?.revision ?? 0 }];
    const won = await etcd.write(vacant, [{ put: key, value, lease }]);
    if (won === undefined) {
      await sleep(RETRY_MS, signal);
      continue;
    }
    await when(() => roster.revision >= won, signal);
    await race(signal, [
      (term) => when(() => !hasLink() || roster.leader?.term !== lease, term),
      (term) => lead({ ...session, write }, term),
    ]);
    if (signal.aborted) return;
    await etcd.write(fence, [{ remove: only(key) }, { remove: only(roster.keys.vouch) }]);
    await when(() => roster.leader?.term !== lease, signal);
  }
}
