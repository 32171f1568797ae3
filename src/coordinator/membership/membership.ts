import { Backoff, Emitter, type Log, messageOf, type Problems, race, sleep } from "../../base/index.js";
import type { Leader, Pool } from "../contract.js";
import { type Etcd, keysUnder } from "../etcd/client.js";
import { DialError, dial } from "../etcd/dial.js";
import { Keys, MANAGED_PREFIX } from "../etcd/keys.js";
import { ETCD_PROBLEM, etcdProblem } from "../etcd/problem.js";
import { etcdKeyOf, followSite } from "../follow-site.js";
import { Lag } from "../replica/lag.js";
import type { Site, SitePool } from "../site.js";
import { campaign, keepLeaseAlive, LEASE, type OwnLink, type Session, type Term } from "./election.js";
import { OwnKeys } from "./own-keys.js";
import { Roster } from "./roster.js";
import { RosterLoader } from "./roster-loader.js";

export interface MembershipOptions {
  site: Site;
  node: string;
  /** What the keys begin with in an etcd of one's own. */
  prefix: string;
  relayAddressIn(pool: SitePool): string;
  ownLink: OwnLink;
  problems: Problems;
  log: Log;
}

const RECONNECT_MS = { first: 200, max: 3_000 };
/** A session that lasted this long was healthy. Its loss is reported only if the next connection fails too. */
const STABLE_SESSION_MS = 5_000;
/** An unreachable etcd must not delay the hub's shutdown. */
const CLOSE_TIMEOUT_MS = 1_000;
/** etcd answers each renewal of the lease, so a working session is never quiet for this long. */
const SILENCE_MS = LEASE.renewMs + 1_000;

type Lead = (term: Term, signal: AbortSignal) => Promise<void>;

/** This hub's membership of its pool. Any failure ends the session with etcd, and a new session starts. */
export class Membership implements Pool {
  readonly changed = new Emitter();
  readonly roster: Roster;
  readonly own: OwnKeys;
  /** How far the roster's heads trail those in etcd, in revisions. */
  readonly headsLag = new Lag();
  session: Session | undefined;
  /** Where the session is. */
  endpoint: URL | undefined;
  /** Why the last attempt to join failed. */
  failure: unknown;
  /** True until the first attempt to reach etcd has succeeded or failed. */
  isStarting = true;
  private loader: RosterLoader;
  /** The pool and generation that the roster is from. */
  private rosterOf = "";
  /** The pool whose etcd this hub is connected to, or is trying to reach. */
  private using: SitePool | undefined;
  private readonly stoppedUsing = new Emitter();
  private isFirstSession = true;
  private heardAt = 0;
  private rejoinCause: string | undefined;
  private isLeading = false;
  /** The previous session's lease. The next session revokes it, because it may still hold the leader key. */
  private lastLease = "";
  private lastEmitted = "";
  private lastLogged = "";

  constructor(private readonly options: MembershipOptions) {
    this.roster = new Roster(new Keys(options.prefix, ""));
    this.own = new OwnKeys(options.node);
    this.loader = new RosterLoader(this.roster);
    this.roster.changed.add(() => {
      this.headsLag.reach(this.roster.revision);
      this.emitIfChanged();
    });
  }

  get name(): string {
    return this.options.site.pool?.name ?? "";
  }

  get isSilent(): boolean {
    return performance.now() - this.heardAt > SILENCE_MS;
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

  running(): ReturnType<Pool["running"]> {
    const members = this.session ? this.roster.members : [];
    return members.map(({ node, siteLeases }) => ({ node, knowsSiteLeases: siteLeases === true }));
  }

  /** Ends the session, so that the next one picks its endpoint anew. */
  rejoin(cause: string): void {
    if (!this.session) return;
    this.rejoinCause = cause;
    this.session.etcd.close();
  }

  /** Resolves once this hub has no connection to an earlier generation. */
  async drain(): Promise<void> {
    const { signal } = new AbortController();
    while (this.using && this.using.generation !== this.options.site.pool?.generation)
      await this.stoppedUsing.next(signal);
  }

  run(lead: Lead, signal: AbortSignal): Promise<void> {
    const { site, relayAddressIn, problems } = this.options;
    const leadTerm: Lead = async (term, inner) => {
      const set = (isLeading: boolean): void => {
        this.isLeading = isLeading;
        this.emitIfChanged();
      };
      if (inner.aborted) return;
      set(true);
      inner.addEventListener("abort", () => set(false));
      await lead(term, inner);
    };
    const join = async (pool: SitePool | undefined, inner: AbortSignal): Promise<void> => {
      this.turnTo(pool);
      if (!pool?.endpoints.length) return;
      this.using = pool;
      await this.stayJoined(pool, leadTerm, inner).finally(() => {
        [this.using, this.failure] = [undefined, undefined];
        problems.clear(ETCD_PROBLEM);
        this.stoppedUsing.emit();
      });
    };
    return followSite(site, (pool) => etcdKeyOf(pool) + relayAddressIn(pool), join, signal);
  }

  /** Each generation is another etcd, whose revisions and leases have nothing to do with the last one's. */
  private turnTo(pool: SitePool | undefined): void {
    const rosterOf = JSON.stringify([pool?.name, pool?.generation]);
    if (rosterOf !== this.rosterOf) {
      this.roster.reset(new Keys(pool?.voters ? MANAGED_PREFIX : this.options.prefix, pool?.name ?? ""));
      [this.rosterOf, this.loader, this.lastLease] = [rosterOf, new RosterLoader(this.roster), ""];
    }
    if (!pool?.endpoints.length) this.isStarting = false;
    this.emitIfChanged();
  }

  private async stayJoined(pool: SitePool, lead: Lead, signal: AbortSignal): Promise<void> {
    const { node, ownLink, relayAddressIn, problems, log } = this.options;
    const self = { node, relayAddress: relayAddressIn(pool) };
    const backoff = new Backoff(RECONNECT_MS.first, RECONNECT_MS.max);
    let failedAt: URL | undefined;
    while (!signal.aborted) {
      const startedAt = performance.now();
      let hasJoined = false;
      // An endpoint may accept connections and still fail each session, so the last one to fail is tried last.
      const endpoints = pool.endpoints.toSorted((a, b) => Number(a === failedAt) - Number(b === failedAt));
      let [endpoint] = endpoints as [URL];
      try {
        const dialed = await dial(pool, endpoints, signal);
        if (!dialed) return;
        this.endpoint = endpoint = dialed.endpoint;
        await this.runSession(dialed.etcd, signal, (session, inner) => {
          hasJoined = true;
          return campaign(session, self, ownLink, lead, inner);
        });
      } catch (error) {
        failedAt = error instanceof DialError ? undefined : endpoint;
        if (this.rejoinCause || (hasJoined && performance.now() - startedAt > STABLE_SESSION_MS)) {
          log.info({ cause: this.rejoinCause ?? messageOf(error) }, "joining the pool again");
          backoff.reset();
        } else if (!signal.aborted) {
          this.failure = error;
          problems.report(
            etcdProblem(error instanceof DialError ? error.failures : [{ endpoint, error }], pool.voters !== undefined),
          );
        }
      }
      [this.endpoint, this.rejoinCause, this.isStarting] = [undefined, undefined, false];
      this.emitIfChanged();
      await sleep(backoff.nextMs(), signal);
    }
  }

  private async runSession(
    etcd: Etcd,
    signal: AbortSignal,
    campaign: (session: Session, signal: AbortSignal) => Promise<void>,
  ): Promise<void> {
    const { roster } = this;
    this.heardAt = performance.now();
    etcd.progressed.add(() => {
      this.heardAt = performance.now();
    });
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
        // After a power cut etcd gives each lease its full time again, and peers would follow this hub's last run.
        if (this.isFirstSession && roster.leader?.node === this.options.node) await etcd.revoke(roster.leader.term);
        this.isFirstSession = false;
        this.lastLease = await etcd.grant(LEASE.seconds);
        const session = { etcd, roster, lease: this.lastLease };
        this.failure = undefined;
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
    const { name, role, leader, isStarting } = this;
    const now = JSON.stringify([
      name,
      role,
      leader,
      isStarting,
      this.roster.members.map(({ node, siteLeases }) => [node, siteLeases]),
    ]);
    if (now === this.lastEmitted) return;
    this.lastEmitted = now;
    const members = this.session && this.roster.members.length;
    const fields = { pool: name, role, leader: leader?.node, members };
    if (JSON.stringify(fields) !== this.lastLogged) this.options.log.info(fields, "the pool has changed");
    this.lastLogged = JSON.stringify(fields);
    this.changed.emit();
  }
}
