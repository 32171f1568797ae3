/** Joins the parts that decide where each Lease lives. docs/internals/site-leases.md says why that is safe. */
import { Emitter, Notifier, type Problem, race } from "../../base/index.js";
import { coordinator, type Records, type Site } from "../../coordinator/index.js";
import type { Hub } from "../../proxy/index.js";
import type { LeaseHomes, LeaseName, LeaseSettings } from "../contract.js";
import { missingPromises, noticeOf, reconcile, type Situation } from "./claims.js";
import { Durations, USUAL_MS } from "./durations.js";
import { GuardedStore } from "./guarded-store.js";
import { covers, keyOf, unavailable } from "./leases.js";
import { Members, type Roll } from "./members.js";
import { now } from "./moment.js";
import { statePath } from "./needed.js";
import { checkedNotice, NOTICE_TOPIC, type Notice } from "./notice.js";
import { type Findings, findingsOf, obstacleIn } from "./obstacle.js";
import { homeOf, OWN_STORE, Place, sharedHomeOf } from "./places.js";
import { type Claim, StateFile } from "./state.js";
import { Versions } from "./versions.js";

/** How often the waits are looked at. */
const TICK_MS = { moving: 250, idle: 2_000 };

export async function openLeaseHomes(hub: Hub): Promise<LeaseHomes> {
  return new Homes(hub, await StateFile.open(statePath(hub), hub.log));
}

class Homes implements LeaseHomes {
  readonly changed = new Emitter();
  readonly store: GuardedStore;
  private readonly site: Site;
  private readonly notices: Records<Notice>;
  private readonly members: Members;
  private readonly durations: Durations;
  private readonly place: Place;
  private readonly wake: Notifier;
  /** The requests that are on their way to the cloud. */
  private readonly inCloud = new Set<{ key: string }>();
  private readonly startedAt = performance.now();
  private settings: LeaseSettings | undefined;
  private patterns: string[] = [];
  /** The home whose peers' notices this run has read. Until then it may not know that a promise was taken back. */
  private heardIn: string | undefined;
  private findings: Findings | undefined;
  private reportedCode: string | undefined;

  constructor(
    private readonly hub: Hub,
    private readonly file: StateFile,
  ) {
    const api = hub.use(coordinator);
    const [site, durations] = [api.site, new Durations(file)];
    [this.site, this.durations, this.notices] = [site, durations, api.records(NOTICE_TOPIC)];
    this.members = new Members(hub, api, file.state);
    const isWanted = (key: string): boolean => this.isWithheld(key);
    this.place = new Place({ hub, site, durations, versions: new Versions(file), isWanted });
    this.store = new GuardedStore({
      home: () => this.place.home,
      openClaims: () => this.openClaims(),
      withheld: () => this.patterns,
      reason: () => this.obstacle()?.message,
      durations,
    });
    this.wake = new Notifier(site.changed, api.pool.changed, this.notices.changed, this.members.changed);
    // Leaving a home takes effect at once, and no write is confirmed after it. So there is nothing to wait for.
    site.changed.add(() => this.decide());
    site.beforeAcknowledging(async () => void this.decide());
    this.decide();
  }

  withheld(): readonly string[] {
    return this.patterns;
  }

  async viaCloud<Result>(name: LeaseName, send: () => Promise<Result>): Promise<Result> {
    const request = { key: keyOf(name) };
    if (this.isWithheld(request.key)) throw unavailable(`${request.key} has just begun to move to the site`);
    this.inCloud.add(request);
    try {
      return await send();
    } finally {
      this.inCloud.delete(request);
    }
  }

  configure(settings: LeaseSettings): void {
    this.settings = settings;
    this.decide();
    this.wake.notify();
  }

  obstacle(): Problem | undefined {
    return this.findings && obstacleIn(this.findings);
  }

  status(): object {
    const { isKnown, pool } = this.site;
    const { absent = [], unable = [], unanswered = [] } = this.findings ?? {};
    const alone = this.settings?.isSingleNodeSite ? "node" : "none";
    return {
      home: !isKnown || !this.settings ? "unknown" : pool ? "pool" : alone,
      serving: this.patterns.filter((pattern) => this.store.serves(pattern)),
      withheld: this.patterns,
      waitingFor: [...new Set([absent, unable, unanswered].flat())].sort(),
    };
  }

  async run(signal: AbortSignal): Promise<void> {
    const absent = (): string[] => this.findings?.absent ?? [];
    await race(signal, [(inner) => this.follow(inner), (inner) => this.members.findFences(absent, inner)]).finally(() =>
      this.place.moveTo(undefined),
    );
  }

  private async follow(signal: AbortSignal): Promise<void> {
    const { file, hub } = this;
    while (!signal.aborted) {
      this.decide();
      await file.save();
      const situation = this.decide();
      // If the disk was lost, a client may still lead by a claim that this hub has forgotten.
      const mayEnd = performance.now() - this.startedAt > USUAL_MS || file.wasFound;
      if (situation) this.notices.publish(noticeOf(file.saved, file.state, situation, mayEnd));
      const obstacle = this.obstacle();
      hub.problems.replace(this.reportedCode, obstacle);
      this.reportedCode = obstacle?.code;
      const isMoving = obstacle?.waiting || file.state.ending.length > 0 || !file.isSaved;
      await this.wake.next(signal, isMoving && !file.fault ? TICK_MS.moving : TICK_MS.idle);
    }
  }

  /** Brings the claims and promises in memory up to date. Undefined while the settings or the pool are unknown. */
  private decide(): Situation | undefined {
    const { settings, site, file, place } = this;
    let situation: Situation | undefined;
    if (settings && site.isKnown) {
      const roll = this.members.read();
      situation = this.situationOf(settings, roll);
      reconcile(file.state, situation);
      if (roll.isCurrent || situation.home === OWN_STORE) this.heardIn = situation.home;
      place.moveTo(file.state.claims.length > 0 ? situation.home : undefined);
      const faults = { store: place.home?.backend.fault, disk: file.fault };
      this.findings = findingsOf(file.state, situation, roll, site.pool, faults, (each) => this.store.serves(each));
    }
    const held = [file.state, file.saved].flatMap(({ claims, ending, promises }) => [claims, ending, promises].flat());
    const patterns = [...new Set([...(settings?.patterns ?? []), ...held.map((each) => each.pattern)])];
    if (patterns.sort().join() !== this.patterns.join()) {
      this.patterns = patterns;
      this.changed.emit();
    }
    return situation;
  }

  private situationOf({ patterns, isSingleNodeSite }: LeaseSettings, roll: Roll): Situation {
    const { site, hub } = this;
    const { pool } = site;
    const isMember = pool && (pool.members?.some(({ node }) => node === hub.nodeName) ?? true);
    const notices = new Map([...this.notices.others()].map(([node, notice]) => [node, checkedNotice(notice)]));
    const owing = this.file.state.claims
      .filter(({ openedAt }) => openedAt)
      .flatMap((claim) => missingPromises(claim, roll.running));
    return {
      at: now(),
      node: hub.nodeName,
      patterns,
      home: pool && !isMember ? undefined : homeOf(site, isSingleNodeSite),
      pool: isMember ? { name: pool.name, home: sharedHomeOf(pool) } : { name: "", home: "" },
      previousEnded: pool?.previousEnded ?? true,
      peers: roll.peers,
      unable: new Set([...roll.outdated, ...this.members.overdue(owing)]),
      notices: roll.isCurrent ? notices : undefined,
      isDrained: (pattern) => ![...this.inCloud].some(({ key }) => covers(pattern, key)),
      longestMs: (pattern) => this.durations.longestMs(pattern),
    };
  }

  /** A claim that is not on disk would be forgotten in a crash, and its Leases would go to the cloud at once. */
  private openClaims(): Claim[] {
    const { state, saved } = this.file;
    return state.claims.filter(
      ({ id, home, openedAt }) => openedAt && home === this.heardIn && saved.claims.some((claim) => claim.id === id),
    );
  }

  private isWithheld(key: string): boolean {
    return this.patterns.some((pattern) => covers(pattern, key));
  }
}
