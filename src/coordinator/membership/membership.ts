import { Backoff, Emitter, type Log, messageOf, type Problems, race, sleep } from "../../base/index.js";
import type { Leader, Pool, Records } from "../contract.js";
import { Etcd, keysUnder, type TlsFiles } from "../etcd/client.js";
import { Keys } from "../etcd/keys.js";
import { ETCD_PROBLEM, etcdProblem } from "../etcd/problem.js";
import { Lag } from "../replica/lag.js";
import { campaign, keepLeaseAlive, LEASE, type OwnLink, type Session, type Term } from "./election.js";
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

const RECONNECT_MS = { first: 200, max: 3_000 };
/** A session that lasted this long was healthy. Its loss is reported only if the next connection fails too. */
const STABLE_SESSION_MS = 5_000;
/** An unreachable etcd must not delay the hub's shutdown. */
const CLOSE_TIMEOUT_MS = 1_000;

/** This hub's membership of its pool. Any failure ends the session with etcd, and a new session starts. */
export class Membership implements Pool {
  readonly changed = new Emitter();
  readonly name: string;
  readonly roster: Roster;
  readonly own: OwnKeys;
  /** How far the roster's heads trail those in etcd, in revisions. */
  readonly headsLag = new Lag();
  session: Session | undefined;
  /** True until the first attempt to reach etcd has succeeded or failed. */
  isStarting = true;
  private readonly loader: RosterLoader;
  private isLeading = false;
  /** The previous session's lease. The next session revokes it, because it may still hold the leader key. */
  private lastLease = "";
  private lastEmitted = "";

  constructor(private readonly options: MembershipOptions) {
    this.name = options.pool;
    this.roster = new Roster(new Keys(options.prefix, options.pool));
    this.own = new OwnKeys(options.node);
    this.loader = new RosterLoader(this.roster);
    this.roster.changed.add(() => {
      this.headsLag.reach(this.roster.revision);
      this.emitIfChanged();
    });
  }

  get role(): Pool["role"] {
    if (!this.session) return "pending";
    return this.isLeading ? "leader" : "follower";
  }

  /** A leader key that this hub left behind, before a restart or while it resigns, does not count. */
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
    const leadTerm = async (term: Term, inner: AbortSignal): Promise<void> => {
      const set = (isLeading: boolean): void => {
        this.isLeading = isLeading;
        this.emitIfChanged();
      };
      if (inner.aborted) return;
      set(true);
      inner.addEventListener("abort", () => set(false));
      await lead(term, inner);
    };
    while (!signal.aborted) {
      for (const url of addresses) {
        if (signal.aborted) return;
        const startedAt = performance.now();
        let hasJoined = false;
        try {
          await this.runSession(url, signal, (session, inner) => {
            hasJoined = true;
            return campaign(session, { node: this.options.node, relayAddress }, this.options.ownLink, leadTerm, inner);
          });
        } catch (error) {
          const problem = etcdProblem(url, error);
          if (hasJoined && performance.now() - startedAt > STABLE_SESSION_MS) {
            log.info({ cause: messageOf(error) }, "joining the pool again");
            backoff.reset();
          } else if (!signal.aborted) problems.report(problem);
        }
      }
      this.isStarting = false;
      this.emitIfChanged();
      await sleep(backoff.nextMs(), signal);
    }
  }

  private async runSession(
    url: URL,
    signal: AbortSignal,
    campaign: (session: Session, signal: AbortSignal) => Promise<void>,
  ): Promise<void> {
    const { roster } = this;
    const etcd = await Etcd.connect(url, this.options.tls);
    // Calls have no deadline, so a slow one would otherwise delay the hub's shutdown.
    let closeTimer: NodeJS.Timeout | undefined;
    const closeSoon = (): void => {
      closeTimer = setTimeout(() => etcd.close(), CLOSE_TIMEOUT_MS);
    };
    signal.addEventListener("abort", closeSoon);
    try {
      signal.throwIfAborted();
      if (this.lastLease) await etcd.revoke(this.lastLease);
      await this.loader.follow(etcd, signal, async (loaded) => {
        this.lastLease = await etcd.grant(LEASE.seconds);
        const session = { etcd, roster, lease: this.lastLease };
        this.options.problems.clear(ETCD_PROBLEM);
        await race(loaded, [
          (inner) => this.holdLease(session, inner),
          (inner) => this.own.run(session, inner),
          (inner) => campaign(session, inner),
        ]);
      });
      await etcd.revoke(this.lastLease);
    } finally {
      signal.removeEventListener("abort", closeSoon);
      clearTimeout(closeTimer);
      etcd.close();
    }
  }

  private async holdLease(session: Session, signal: AbortSignal): Promise<void> {
    const setSession = (current: Session | undefined): void => {
      this.session = current;
      this.headsLag.clear();
      this.isStarting = false;
      this.emitIfChanged();
    };
    if (signal.aborted) return;
    setSession(session);
    signal.addEventListener("abort", () => setSession(undefined));
    await keepLeaseAlive(() => this.renew(session), signal);
  }

  /** Also reads the heads' revisions, because a watch that has fallen behind looks the same as an idle one. */
  private async renew(session: Session): Promise<void> {
    const { etcd, lease, roster } = session;
    const [isAlive, { entries }] = await Promise.all([
      etcd.renew(lease),
      etcd.read(keysUnder(roster.keys.heads), true),
    ]);
    if (!isAlive) throw new Error("this hub's lease ran out");
    const newest = Math.max(0, ...entries.map(({ revision }) => revision));
    if (this.session === session && newest > roster.revision) this.headsLag.expect(newest);
  }

  private emitIfChanged(): void {
    const { role, leader, isStarting } = this;
    const now = JSON.stringify([role, leader, isStarting, this.roster.members.map(({ node }) => node)]);
    if (now === this.lastEmitted) return;
    this.lastEmitted = now;
    const members = this.session && this.roster.members.length;
    this.options.log.info({ pool: this.name, role, leader: leader?.node, members }, "the pool has changed");
    this.changed.emit();
  }
}

export function recordsOf<Value>({ roster, own }: Membership, node: string, topic: string): Records<Value> {
  const prefix = roster.keys.records(topic);
  const ownKey = roster.keys.record(topic, node);
  const changed = new Emitter();
  roster.changed.add((keys) => keys.some((key) => key.startsWith(prefix) && key !== ownKey) && changed.emit());
  return {
    changed,
    publish: (value) => own.publish(topic, value),
    others() {
      const records = roster.values<{ node: string; value: Value }>(prefix);
      return new Map(records.filter((record) => record.node !== node).map((record) => [record.node, record.value]));
    },
  };
}
