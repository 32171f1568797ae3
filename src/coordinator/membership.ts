import { Backoff, Emitter, type Log, messageOf, type Problems, race, sleep } from "../base/index.js";
import type { Leader, Pool } from "./contract.js";
import { campaign, type OwnLink, type Session, type Term } from "./election.js";
import { Etcd, type TlsFiles, under } from "./etcd.js";
import { ETCD_PROBLEM, etcdProblem } from "./etcd-problem.js";
import { Lag } from "./lag.js";
import { Keys } from "./layout.js";
import { OwnKeys } from "./own-keys.js";
import { Roster } from "./roster.js";
import { RosterLoader } from "./roster-loader.js";

export interface MembershipOptions {
  pool: string;
  node: string;
  addresses: URL[];
  prefix: string;
  tls: TlsFiles;
  ownLink: OwnLink;
  problems: Problems;
  log: Log;
}

/** A dead leader's key goes after this, which leaves half of the promised 15 s to its successor. */
const LEASE = { seconds: 8, renewMs: 2_000, maxUnanswered: 32 };
const RECONNECT_MS = { first: 200, max: 3_000 };
/** A connection that lasted this long was sound. Its loss is a problem only if the next one fails too. */
const SOUND_SESSION_MS = 5_000;
/** An etcd that is gone must not hold up the hub's stop. */
const LEAVE_LIMIT_MS = 1_000;

/** This hub's place in its pool. Any failure ends the session with etcd, and the next one starts from nothing. */
export class Membership implements Pool {
  readonly changed = new Emitter();
  readonly name: string;
  readonly roster: Roster;
  readonly own: OwnKeys;
  /** How far the roster's heads trail those in etcd, in revisions. */
  readonly headsLag = new Lag();
  session: Session | undefined;
  /** Until the first try to reach etcd has ended, one way or the other. */
  isStarting = true;
  private readonly loader: RosterLoader;
  private isLeading = false;
  /** A lease that etcd may still hold, and the leader's key with it. */
  private lastLease = "";
  private announced = "";

  constructor(private readonly options: MembershipOptions) {
    this.name = options.pool;
    this.roster = new Roster(new Keys(options.prefix, options.pool));
    this.own = new OwnKeys(options.node);
    this.loader = new RosterLoader(this.roster);
    this.roster.changed.add(() => {
      this.headsLag.reach(this.roster.revision);
      this.announce();
    });
  }

  get role(): Pool["role"] {
    if (!this.session) return "pending";
    return this.isLeading ? "leader" : "follower";
  }

  /** A key that this hub left behind, before a restart or as it resigns, names no leader. */
  get leader(): Leader | undefined {
    const leader = this.session && this.roster.leader;
    if (!leader || (leader.node === this.options.node && !this.isLeading)) return undefined;
    return { node: leader.node, relayAddress: leader.relayAddress };
  }

  hasMember(node: string): boolean {
    return this.roster.value(this.roster.keys.member(node)) !== undefined;
  }

  async run(
    relayAddress: string,
    lead: (term: Term, signal: AbortSignal) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void> {
    const { addresses, problems, log } = this.options;
    const backoff = new Backoff(RECONNECT_MS.first, RECONNECT_MS.max);
    const leadAndTell = async (term: Term, life: AbortSignal): Promise<void> => {
      const set = (isLeading: boolean): void => {
        this.isLeading = isLeading;
        this.announce();
      };
      if (life.aborted) return;
      set(true);
      life.addEventListener("abort", () => set(false));
      await lead(term, life);
    };
    while (!signal.aborted) {
      for (const url of addresses) {
        if (signal.aborted) return;
        const startedAt = performance.now();
        let hasJoined = false;
        try {
          await this.attend(url, signal, (session, life) => {
            hasJoined = true;
            return campaign(
              session,
              { node: this.options.node, relayAddress },
              this.options.ownLink,
              leadAndTell,
              life,
            );
          });
        } catch (error) {
          const problem = etcdProblem(url, error);
          if (hasJoined && performance.now() - startedAt > SOUND_SESSION_MS) {
            log.info({ cause: messageOf(error) }, "joining the pool again");
            backoff.reset();
          } else if (!signal.aborted) problems.report(problem);
        }
      }
      this.isStarting = false;
      this.announce();
      await sleep(backoff.nextMs(), signal);
    }
  }

  private async attend(
    url: URL,
    signal: AbortSignal,
    campaign: (session: Session, signal: AbortSignal) => Promise<void>,
  ): Promise<void> {
    const { roster } = this;
    const etcd = await Etcd.connect(url, this.options.tls);
    // Calls have no deadline, so a slow one would otherwise hold up the hub's stop.
    let leaving: NodeJS.Timeout | undefined;
    const leave = (): void => {
      leaving = setTimeout(() => etcd.close(), LEAVE_LIMIT_MS);
    };
    signal.addEventListener("abort", leave);
    try {
      signal.throwIfAborted();
      if (this.lastLease) await etcd.revoke(this.lastLease);
      await this.loader.follow(etcd, signal, async (loaded) => {
        this.lastLease = await etcd.grant(LEASE.seconds);
        const session = { etcd, roster, lease: this.lastLease };
        this.options.problems.clear(ETCD_PROBLEM);
        await race(loaded, [
          (life) => this.holdLease(session, life),
          (life) => this.own.keep(session, life),
          (life) => campaign(session, life),
        ]);
      });
      await etcd.revoke(this.lastLease);
    } finally {
      signal.removeEventListener("abort", leave);
      clearTimeout(leaving);
      etcd.close();
    }
  }

  private async holdLease(session: Session, signal: AbortSignal): Promise<void> {
    const enter = (present: Session | undefined): void => {
      this.session = present;
      this.headsLag.clear();
      this.isStarting = false;
      this.announce();
    };
    if (signal.aborted) return;
    enter(session);
    signal.addEventListener("abort", () => enter(undefined));
    // A renewal does not wait for the last one's answer, which may be queued behind a download.
    await new Promise<void>((resolve, reject) => {
      let unanswered = 0;
      const timer = setInterval(() => {
        if (++unanswered > LEASE.maxUnanswered) reject(new Error("no answer to the renewals of this hub's lease"));
        this.renew(session).then(() => unanswered--, reject);
      }, LEASE.renewMs);
      signal.addEventListener("abort", () => {
        clearInterval(timer);
        resolve();
      });
    });
  }

  /** Also asks for the heads' revisions, because a watch that has fallen behind looks like one with no news. */
  private async renew(session: Session): Promise<void> {
    const { etcd, lease, roster } = session;
    const [isAlive, { entries }] = await Promise.all([etcd.renew(lease), etcd.read(under(roster.keys.heads), true)]);
    if (!isAlive) throw new Error("this hub's lease ran out");
    const newest = Math.max(0, ...entries.map(({ revision }) => revision));
    if (this.session === session && newest > roster.revision) this.headsLag.expect(newest);
  }

  private announce(): void {
    const { role, leader, isStarting } = this;
    const now = JSON.stringify([role, leader, isStarting, this.roster.members.map(({ node }) => node)]);
    if (now === this.announced) return;
    this.announced = now;
    const members = this.session && this.roster.members.length;
    this.options.log.info({ pool: this.name, role, leader: leader?.node, members }, "the pool has changed");
    this.changed.emit();
  }
}
