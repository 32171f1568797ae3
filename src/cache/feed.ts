import { isDeepStrictEqual } from "node:util";
import { messageOf } from "../base/errors.js";
import { Listeners } from "../base/listeners.js";
import type { Log } from "../base/log.js";
import { Backoff, pause } from "../base/time.js";
import { queryPath } from "../kube/query.js";
import { failure, StatusError } from "../kube/status.js";
import type { Asker } from "./asker.js";
import { expired, type Mirror, type Watcher } from "./mirror.js";
import { Refusal, type Source } from "./source.js";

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
  /** Resolves once the cloud is known to be the cluster that the view came from. */
  verify(afterFailure: boolean): Promise<void>;
  /** Whether another view gave a list at this version with newer objects laid over it. */
  correctedElsewhere(version: number): boolean;
  refused(refusal: Refusal): Promise<void>;
}

/** Outlasts a client's restart or its pause between two watches, so that neither costs the link anything. */
const LINGER_MS = 30_000;
/** A server replays missed events back to back, so this much quiet means that it is done. */
const SETTLE_MS = { quiet: 150, longest: 3_000 };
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
        if (error instanceof Refusal && error.status < 500 && error.status !== 429) return this.giveUp(error);
        log.debug({ view: queryPath(spec.query), cause: messageOf(error) }, "an upstream watch failed");
        failed = true;
        this.enter({ is: "waiting" });
      }
      if (performance.now() - startedAt > SOUND_WATCH_MS) backoff.reset();
      else if (source.origin(spec)) await pause(backoff.nextMs(), signal);
    }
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

  private async giveUp(refusal: Refusal): Promise<void> {
    this.stop(refusal);
    await this.needs.refused(refusal);
  }

  private async follow(asker: Asker, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const { mirror } = this;
    const { spec, form, shell } = mirror.view.record;
    const batches = await this.needs.source.watch(spec, { form, shell, checkpoint: mirror.position }, asker, signal);
    mirror.reattached();
    if (this.state.is !== "live") this.enter({ is: "catching-up" });
    const settle = (): void => {
      if (this.state.is === "catching-up") this.enter({ is: "live" });
    };
    const [quiet, longest] = [setTimeout(settle, SETTLE_MS.quiet), setTimeout(settle, SETTLE_MS.longest)];
    let error: { code: number; message: string } | undefined;
    try {
      for await (const events of batches) {
        if (signal.aborted) return;
        error = events.find((event) => event.type === "ERROR");
        if (!error || events.length > 1) await mirror.receive(events, signal);
        if (error) break;
        if (this.state.is === "catching-up") quiet.refresh();
      }
    } finally {
      clearTimeout(quiet);
      clearTimeout(longest);
    }
    if (!error || signal.aborted) return;
    if (error.code !== 410) throw new Error(`the watch ended with ${error.code}: ${error.message}`);
    this.enter({ is: "catching-up" });
    await mirror.bridgeGap(() => this.needs.relist(asker));
  }
}
