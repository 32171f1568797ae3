import { isDeepStrictEqual } from "node:util";
import { Backoff, Emitter, type Log, messageOf, sleep } from "../../base/index.js";
import { LinkError } from "../../cloud/index.js";
import { failure, queryPath, StatusError, type WatchEvent } from "../../kube/index.js";
import type { Principal } from "../principal.js";
import { PARTIAL_EVENT, type Source, UpstreamStatusError } from "../source/source.js";
import type { View } from "../views/view.js";
import { expired, type Mirror, type Watcher } from "./mirror.js";

export type ReflectorState =
  | { kind: "starting" }
  /** The watch is accepted, and may still be replaying what was missed. */
  | { kind: "catching-up" }
  | { kind: "live" }
  | { kind: "waiting" }
  | { kind: "ended"; refusal?: UpstreamStatusError | undefined };

export interface ReflectorOptions {
  source: Source;
  log: Log;
  /** Brings the view up to date by a list. */
  relist(principal: Principal): Promise<unknown>;
  /** Gives the check of the cluster time to reset the cache, before a watch resumes. */
  verify(afterFailure: boolean): Promise<void>;
  /** Whether another view gave a list at this version with newer objects laid over it. */
  correctedElsewhere(version: number): boolean;
  /** Stops the feed and drops the view, if the refusal proves true. */
  refused(refusal: UpstreamStatusError, verb: "list" | "watch", principal: Principal): Promise<void>;
  /** The version at which the source is now; 0 if it cannot tell. */
  currentVersion(principal: Principal, signal: AbortSignal): Promise<number>;
  /** Hears why the view does not catch up, and nothing once it does. */
  onBehind(cause: string | undefined): void;
}

/** Outlasts a client's restart or its pause between two watches, so that neither costs the link anything. */
const LINGER_MS = 30_000;
/**
 * A server replays missed events back to back, so `quiet` between two events means that it is done. If the events go
 * on for `max`, the feed asks for the cloud's version, and is live once it has reached that.
 */
const SETTLE_MS = { quiet: 150, max: 3_000 };
/** After this many watches in a row that broke off within their first event, a compressed list is tried instead. */
const MAX_CUT_EVENTS = 2;
/** A view is behind once this many attempts have failed in a row, over at least this time, while the link was up. */
const BEHIND_AFTER = { failures: 3, ms: 10_000 };
const RETRY_MS = { first: 200, max: 8_000 };
/** A watch that lasted this long was sound, whatever ended it. */
const SOUND_WATCH_MS = 2_000;

/** Keeps one mirror current with one upstream watch, for as long as anyone watches it. */
export class Reflector {
  state: ReflectorState = { kind: "starting" };
  readonly stateChanged = new Emitter();
  readonly done: Promise<void>;
  private readonly life = new AbortController();
  private attempt = new AbortController();
  private readonly principals = new Map<Watcher, Principal>();
  private holders = 0;
  /** The attempts that have failed since the view last moved. */
  private failures: { count: number; since: number; isBehind: boolean } | undefined;
  private cutEvents = 0;
  /** What the present attempt is asking for. */
  private verb: "list" | "watch" = "watch";
  private lingering: NodeJS.Timeout | undefined;

  constructor(
    private readonly target: Mirror,
    /** The newest reader, whose credentials are the least likely to have expired. */
    private principal: Principal,
    private readonly options: ReflectorOptions,
  ) {
    this.linger();
    this.done = this.run();
  }

  /** The view with its recent events, to look at. */
  get mirror(): Pick<Mirror, "objects" | "watchers" | "remembers"> & { view: View } {
    return this.target;
  }

  /** Sends `watcher` every event after `from`, until it is ended or the returned function is called. */
  watch(watcher: Watcher, from: number, principal: Principal): () => void {
    this.principal = principal;
    this.principals.set(watcher, principal);
    const sourceIsUp = this.options.source.origin(this.target.view.record.spec) !== undefined;
    const { view } = this.target;
    // A client's list and its watch need not come from the same view.
    const corrected = from > view.record.correctedVersion && this.options.correctedElsewhere(from);
    // So that its next list is a new one, and not this view at the same version.
    if (corrected) void view.amend({ correctedVersion: from });
    const outcome = this.life.signal.aborted ? "expired" : this.target.join(watcher, from, sourceIsUp, corrected);
    if (outcome === "expired") watcher.end(expired(from));
    if (outcome === "rewound") this.attempt.abort();
    return () => {
      this.principals.delete(watcher);
      this.target.leave(watcher);
      this.linger();
    };
  }

  /** Keeps it running with no watcher, until the returned function is called. */
  hold(): () => void {
    this.holders++;
    return () => {
      this.holders--;
      this.linger();
    };
  }

  /** Resolves once the state is none of `ephemeralCache`, or when `signal` aborts. */
  async past(ephemeralCache: ReflectorState["kind"][], signal: AbortSignal): Promise<ReflectorState> {
    while (ephemeralCache.includes(this.state.kind) && !signal.aborted) await this.stateChanged.next(signal);
    return this.state;
  }

  stop(refusal?: UpstreamStatusError): void {
    if (this.life.signal.aborted) return;
    this.life.abort();
    this.attempt.abort();
    clearTimeout(this.lingering);
    this.target.detach();
    const code = refusal?.status === 401 || refusal?.status === 403 ? refusal.status : undefined;
    this.target.end(() => true, code && failure(code, "the API server no longer allows this watch"));
    this.enter({ kind: "ended", refusal });
    this.noteProgress();
  }

  private linger(): void {
    clearTimeout(this.lingering);
    if (this.life.signal.aborted) return;
    this.lingering = setTimeout(() => this.target.watchers + this.holders === 0 && this.stop(), LINGER_MS);
  }

  private enter(state: ReflectorState): void {
    if (this.state.kind === "ended") return;
    this.state = state;
    this.stateChanged.emit();
  }

  private async run(): Promise<void> {
    const { source, log } = this.options;
    const { spec } = this.target.view.record;
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    let failed = false;
    // The first watcher joins meanwhile, and may want an earlier start.
    await sleep(0);
    while (!this.life.signal.aborted) {
      if (!source.origin(spec)) {
        this.enter({ kind: "waiting" });
        await source.changed.next(this.life.signal);
        backoff.reset();
        failed = false;
        continue;
      }
      this.attempt = new AbortController();
      const [{ signal }, startedAt, principal] = [this.attempt, performance.now(), this.principal];
      try {
        await this.options.verify(failed);
        failed = false;
        await this.follow(principal, signal);
      } catch (error) {
        if (signal.aborted) continue;
        // A new list does not fit its asker's allowance beside the old one.
        if (error instanceof StatusError) return this.stop();
        if (error instanceof UpstreamStatusError && error.status === 401 && this.passOver(principal)) continue;
        if (error instanceof UpstreamStatusError && error.status < 500 && error.status !== 429)
          await this.onRefusal(error, principal);
        if (this.life.signal.aborted) return;
        log.debug({ view: queryPath(spec.query), cause: messageOf(error) }, "an upstream watch failed");
        failed = true;
        this.enter({ kind: "waiting" });
        this.noteFailure(error);
      }
      if (performance.now() - startedAt > SOUND_WATCH_MS) backoff.reset();
      else if (source.origin(spec)) await sleep(backoff.nextMs(), signal);
    }
  }

  private noteFailure(error: unknown): void {
    const hasNews = this.verb === "list" || this.cutEvents > 0;
    // An outage is reported as one.
    if (!this.options.source.origin(this.target.view.record.spec) || (error instanceof LinkError && !hasNews)) return;
    this.failures ??= { count: 0, since: performance.now(), isBehind: false };
    const { failures } = this;
    if (++failures.count < BEHIND_AFTER.failures || performance.now() - failures.since < BEHIND_AFTER.ms) return;
    // An open watch cannot carry a warning. Its client lists again, and that answer does.
    if (hasNews && !failures.isBehind) this.target.end(() => true);
    failures.isBehind = true;
    this.options.onBehind(messageOf(error));
  }

  private noteProgress(): void {
    if (this.failures?.isBehind) this.options.onBehind(undefined);
    this.failures = undefined;
    this.cutEvents = 0;
  }

  /** Pods of one account share a view, and one's token may end before the others'. False if no other is left. */
  private passOver(rejected: Principal): boolean {
    const isRejected = (principal: Principal | undefined): boolean =>
      isDeepStrictEqual(principal?.credentials, rejected.credentials);
    const next = [...this.principals.values()].findLast((principal) => !isRejected(principal));
    if (!next) return false;
    this.target.end((watcher) => isRejected(this.principals.get(watcher)), failure(401, "Unauthorized"));
    for (const [watcher, principal] of this.principals) if (isRejected(principal)) this.principals.delete(watcher);
    this.principal = next;
    return true;
  }

  /** A new watch gets the server's refusal at once. One that was running outlasts a refusal that proves nothing. */
  private async onRefusal(refusal: UpstreamStatusError, principal: Principal): Promise<void> {
    const mayPass = refusal.status === 403 || refusal.status === 404;
    if (!mayPass || this.state.kind === "starting") this.stop(refusal);
    else this.enter({ kind: "waiting" });
    await this.options.refused(refusal, this.verb, principal);
  }

  private async follow(principal: Principal, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    this.verb = "watch";
    if (this.cutEvents < MAX_CUT_EVENTS) {
      const error = await this.receive(principal, signal);
      if (!error || signal.aborted) return;
      if (error.code !== 410) throw new Error(`the watch ended with ${error.code}: ${error.message}`);
    }
    this.verb = "list";
    if (!this.failures?.isBehind) this.enter({ kind: "catching-up" });
    await this.target.bridgeGap(() => this.options.relist(principal));
    this.noteProgress();
  }

  /** Runs one upstream watch to its end. Returns its `ERROR` event, if it has one. */
  private async receive(
    principal: Principal,
    signal: AbortSignal,
  ): Promise<(WatchEvent & { type: "ERROR" }) | undefined> {
    const { target: mirror, options } = this;
    const { spec, representation, listEnvelope } = mirror.view.record;
    const batches = await options.source.watch(
      spec,
      { representation, listEnvelope, checkpoint: mirror.position },
      principal,
      signal,
    );
    mirror.reattached();
    if (this.state.kind !== "live" && !this.failures?.isBehind) this.enter({ kind: "catching-up" });
    const run = { isOver: false, hasMoved: false, isWithinEvent: false, target: Infinity };
    const settle = (): void => {
      if (run.isOver || run.isWithinEvent) return;
      // A server answers 200 first, and only then finds that it has forgotten the version.
      if (this.failures?.isBehind) return;
      if (this.state.kind !== "live") this.enter({ kind: "live" });
    };
    const quiet = setTimeout(settle, SETTLE_MS.quiet);
    const max = setTimeout(async () => {
      if (this.state.kind === "live") return;
      const isSilent = !run.hasMoved && !run.isWithinEvent;
      // Nothing has come in all this time, so nothing was missed.
      if (isSilent) this.noteProgress();
      run.target = isSilent ? 0 : await options.currentVersion(principal, signal);
      if (mirror.position >= run.target) settle();
    }, SETTLE_MS.max);
    try {
      for await (const events of batches) {
        if (signal.aborted) break;
        run.isWithinEvent = events === PARTIAL_EVENT;
        if (run.isWithinEvent) continue;
        const error = events.find((event) => event.type === "ERROR");
        if (!error || events.length > 1) {
          await mirror.receive(events, signal);
          run.hasMoved = true;
          this.noteProgress();
        }
        if (error) return error;
        if (this.state.kind === "live") continue;
        if (mirror.position >= run.target) settle();
        else quiet.refresh();
      }
      return undefined;
    } finally {
      if (run.isWithinEvent && !run.hasMoved && !signal.aborted) this.cutEvents++;
      run.isOver = true;
      clearTimeout(quiet);
      clearTimeout(max);
    }
  }
}
