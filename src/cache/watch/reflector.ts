import { isDeepStrictEqual } from "node:util";
import { messageOf, Listeners, type Log, Backoff, pause } from "../../base/index.js";
import { LinkError } from "../../cloud/index.js";
import { type WatchEvent, queryPath, failure, StatusError } from "../../kube/index.js";
import type { Asker } from "../principal.js";
import { expired, type Mirror, type Watcher } from "./mirror.js";
import { PARTIAL_EVENT, Refusal, type Source } from "../source/source.js";

export type FeedState =
  | { is: "starting" }
  /** The watch is accepted, and may still be replaying what was missed. */
  | { is: "catching-up" }
  | { is: "live" }
  | { is: "waiting" }
  | { is: "ended"; refusal?: Refusal | undefined };

export interface FeedNeeds {
  source: Source;
  log: Log;
  /** Brings the view up to date by a list. */
  relist(asker: Asker): Promise<unknown>;
  /** Gives the check of the cluster time to reset the cache, before a watch resumes. */
  verify(afterFailure: boolean): Promise<void>;
  /** Whether another view gave a list at this version with newer objects laid over it. */
  correctedElsewhere(version: number): boolean;
  /** Stops the feed and drops the view, if the refusal proves true. */
  refused(refusal: Refusal, verb: "list" | "watch", asker: Asker): Promise<void>;
  /** The version at which the source is now; 0 if it cannot tell. */
  currentVersion(asker: Asker, signal: AbortSignal): Promise<number>;
  /** Hears why the view does not catch up, and nothing once it does. */
  onBehind(cause: string | undefined): void;
}

/** Outlasts a client's restart or its pause between two watches, so that neither costs the link anything. */
const LINGER_MS = 30_000;
/**
 * A server replays missed events back to back, so `quiet` between two events means that it is done. If the events go
 * on for `longest`, the feed asks for the cloud's version, and is live once it has reached that.
 */
const SETTLE_MS = { quiet: 150, longest: 3_000 };
/** After this many watches in a row that broke off within their first event, a compressed list is tried instead. */
const MAX_CUT_EVENTS = 2;
/** A view is behind once this many attempts have failed in a row, over at least this time, while the link was up. */
const BEHIND_AFTER = { failures: 3, ms: 10_000 };
const RETRY_MS = { first: 200, longest: 8_000 };
/** A watch that lasted this long was sound, whatever ended it. */
const SOUND_WATCH_MS = 2_000;

/** Keeps one mirror current with one upstream watch, for as long as anyone watches it. */
export class Feed {
  state: FeedState = { is: "starting" };
  readonly stateChanged = new Listeners();
  readonly done: Promise<void>;
  private readonly life = new AbortController();
  private attempt = new AbortController();
  private readonly askers = new Map<Watcher, Asker>();
  private holders = 0;
  /** The attempts that have failed since the view last moved. */
  private failures: { count: number; since: number; isBehind: boolean } | undefined;
  private cutEvents = 0;
  /** What the present attempt is asking for. */
  private verb: "list" | "watch" = "watch";
  private lingering: NodeJS.Timeout | undefined;

  constructor(
    readonly mirror: Mirror,
    /** The newest reader, whose credentials are the least likely to have expired. */
    private asker: Asker,
    private readonly needs: FeedNeeds,
  ) {
    this.linger();
    this.done = this.run();
  }

  /** Sends `watcher` every event after `from`, until it is ended or the returned function is called. */
  watch(watcher: Watcher, from: number, asker: Asker): () => void {
    this.asker = asker;
    this.askers.set(watcher, asker);
    const sourceIsUp = this.needs.source.origin(this.mirror.view.record.spec) !== undefined;
    const { view } = this.mirror;
    // A client's list and its watch need not come from the same view.
    const corrected = from > view.record.correctedAt && this.needs.correctedElsewhere(from);
    // So that its next list is a new one, and not this view at the same version.
    if (corrected) void view.amend({ correctedAt: from });
    const outcome = this.life.signal.aborted ? "expired" : this.mirror.join(watcher, from, sourceIsUp, corrected);
    if (outcome === "expired") watcher.end(expired(from));
    if (outcome === "rewound") this.attempt.abort();
    return () => {
      this.askers.delete(watcher);
      this.mirror.leave(watcher);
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

  /** Resolves once the state is none of `passing`, or when `signal` aborts. */
  async past(passing: FeedState["is"][], signal: AbortSignal): Promise<FeedState> {
    while (passing.includes(this.state.is) && !signal.aborted) await this.stateChanged.next(signal);
    return this.state;
  }

  stop(refusal?: Refusal): void {
    if (this.life.signal.aborted) return;
    this.life.abort();
    this.attempt.abort();
    clearTimeout(this.lingering);
    this.mirror.detach();
    const code = refusal?.status === 401 || refusal?.status === 403 ? refusal.status : undefined;
    this.mirror.end(() => true, code && failure(code, "the API server no longer allows this watch"));
    this.enter({ is: "ended", refusal });
    this.noteProgress();
  }

  private linger(): void {
    clearTimeout(this.lingering);
    if (this.life.signal.aborted) return;
    this.lingering = setTimeout(() => this.mirror.watchers + this.holders === 0 && this.stop(), LINGER_MS);
  }

  private enter(state: FeedState): void {
    if (this.state.is === "ended") return;
    this.state = state;
    this.stateChanged.emit();
  }

  private async run(): Promise<void> {
    const { source, log } = this.needs;
    const { spec } = this.mirror.view.record;
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.longest);
    let failed = false;
    // The first watcher joins meanwhile, and may want an earlier start.
    await pause(0);
    while (!this.life.signal.aborted) {
      if (!source.origin(spec)) {
        this.enter({ is: "waiting" });
        await source.changed.next(this.life.signal);
        backoff.reset();
        failed = false;
        continue;
      }
      this.attempt = new AbortController();
      const [{ signal }, startedAt, asker] = [this.attempt, performance.now(), this.asker];
      try {
        await this.needs.verify(failed);
        failed = false;
        await this.follow(asker, signal);
      } catch (error) {
        if (signal.aborted) continue;
        // A new list does not fit its asker's allowance beside the old one.
        if (error instanceof StatusError) return this.stop();
        if (error instanceof Refusal && error.status === 401 && this.passOver(asker)) continue;
        if (error instanceof Refusal && error.status < 500 && error.status !== 429) await this.onRefusal(error, asker);
        if (this.life.signal.aborted) return;
        log.debug({ view: queryPath(spec.query), cause: messageOf(error) }, "an upstream watch failed");
        failed = true;
        this.enter({ is: "waiting" });
        this.noteFailure(error);
      }
      if (performance.now() - startedAt > SOUND_WATCH_MS) backoff.reset();
      else if (source.origin(spec)) await pause(backoff.nextMs(), signal);
    }
  }

  private noteFailure(error: unknown): void {
    const hasNews = this.verb === "list" || this.cutEvents > 0;
    // An outage is reported as one.
    if (!this.needs.source.origin(this.mirror.view.record.spec) || (error instanceof LinkError && !hasNews)) return;
    this.failures ??= { count: 0, since: performance.now(), isBehind: false };
    const { failures } = this;
    if (++failures.count < BEHIND_AFTER.failures || performance.now() - failures.since < BEHIND_AFTER.ms) return;
    // An open watch cannot carry a warning. Its client lists again, and that answer does.
    if (hasNews && !failures.isBehind) this.mirror.end(() => true);
    failures.isBehind = true;
    this.needs.onBehind(messageOf(error));
  }

  private noteProgress(): void {
    if (this.failures?.isBehind) this.needs.onBehind(undefined);
    this.failures = undefined;
    this.cutEvents = 0;
  }

  /** Pods of one account share a view, and one's token may end before the others'. False if no other is left. */
  private passOver(rejected: Asker): boolean {
    const isRejected = (asker: Asker | undefined): boolean =>
      isDeepStrictEqual(asker?.credentials, rejected.credentials);
    const next = [...this.askers.values()].findLast((asker) => !isRejected(asker));
    if (!next) return false;
    this.mirror.end((watcher) => isRejected(this.askers.get(watcher)), failure(401, "Unauthorized"));
    for (const [watcher, asker] of this.askers) if (isRejected(asker)) this.askers.delete(watcher);
    this.asker = next;
    return true;
  }

  /** A new watch gets the server's refusal at once. One that was running outlasts a refusal that proves nothing. */
  private async onRefusal(refusal: Refusal, asker: Asker): Promise<void> {
    const mayPass = refusal.status === 403 || refusal.status === 404;
    if (!mayPass || this.state.is === "starting") this.stop(refusal);
    else this.enter({ is: "waiting" });
    await this.needs.refused(refusal, this.verb, asker);
  }

  private async follow(asker: Asker, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    this.verb = "watch";
    if (this.cutEvents < MAX_CUT_EVENTS) {
      const error = await this.receive(asker, signal);
      if (!error || signal.aborted) return;
      if (error.code !== 410) throw new Error(`the watch ended with ${error.code}: ${error.message}`);
    }
    this.verb = "list";
    if (!this.failures?.isBehind) this.enter({ is: "catching-up" });
    await this.mirror.bridgeGap(() => this.needs.relist(asker));
    this.noteProgress();
  }

  /** Runs one upstream watch to its end. Returns its `ERROR` event, if it has one. */
  private async receive(asker: Asker, signal: AbortSignal): Promise<(WatchEvent & { type: "ERROR" }) | undefined> {
    const { mirror, needs } = this;
    const { spec, form, shell } = mirror.view.record;
    const batches = await needs.source.watch(spec, { form, shell, checkpoint: mirror.position }, asker, signal);
    mirror.reattached();
    if (this.state.is !== "live" && !this.failures?.isBehind) this.enter({ is: "catching-up" });
    const run = { isOver: false, hasMoved: false, isWithinEvent: false, target: Infinity };
    const settle = (): void => {
      if (run.isOver || run.isWithinEvent) return;
      // A server answers 200 first, and only then finds that it has forgotten the version.
      if (this.failures?.isBehind) return;
      if (this.state.is !== "live") this.enter({ is: "live" });
    };
    const quiet = setTimeout(settle, SETTLE_MS.quiet);
    const longest = setTimeout(async () => {
      if (this.state.is === "live") return;
      const isSilent = !run.hasMoved && !run.isWithinEvent;
      // Nothing has come in all this time, so nothing was missed.
      if (isSilent) this.noteProgress();
      run.target = isSilent ? 0 : await needs.currentVersion(asker, signal);
      if (mirror.position >= run.target) settle();
    }, SETTLE_MS.longest);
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
        if (this.state.is === "live") continue;
        if (mirror.position >= run.target) settle();
        else quiet.refresh();
      }
      return undefined;
    } finally {
      if (run.isWithinEvent && !run.hasMoved && !signal.aborted) this.cutEvents++;
      run.isOver = true;
      clearTimeout(quiet);
      clearTimeout(longest);
    }
  }
}
