import { randomInt } from "node:crypto";
import type { Socket } from "node:net";
import type { ServiceError } from "@grpc/grpc-js";
import { Backoff, codeOf, messageOf, type Problems, sleep } from "../base/index.js";
import type { Cloud, Credentials, NodeCredentials } from "../cloud/index.js";
import { Conversation, type ConversationOptions } from "./conversation.js";
import { causeIn } from "./grpc-error.js";
import { UNREACHABLE } from "./observer.js";
import { openReportStream } from "./uplink.js";

/** How the collector is reached just now. */
export interface Way {
  /** The pool's leader, if the way leads through it. */
  through: string | undefined;
  dial(signal: AbortSignal): Promise<Socket>;
}

export interface ReporterOptions extends Omit<ConversationOptions, "number"> {
  host: string;
  way(): Way;
  cloud: Pick<Cloud, "link" | "linkChanged">;
  credentials: NodeCredentials;
  /** The collector's authority, where it is not the cluster's. */
  ca(): Promise<string | undefined>;
  problems: Problems;
}

export type ReporterState =
  | { state: "reporting"; since: Date; through: string | undefined }
  | { state: "disconnected"; since: Date; detail: string };

/** An attempt that finds nobody costs a few packets. */
const RETRY_MS = { first: 1_000, max: 15_000 };
/** One that gets as far as TLS and then fails costs kilobytes, so those become rare. */
const COSTLY_RETRY_MS = { first: 1_000, max: 600_000 };
/** A stream that lasted this long was worth its handshake. */
const SETTLED_MS = 60_000;
/** Room for a snapshot on a narrow link, or for a collector that every node is calling at once. */
const REPLY_LIMIT_MS = { first: 30_000, max: 960_000 };
const NO_ANSWER = "it does not answer";
const WATCHDOG_MS = 1_000;
const NO_CERTIFICATE = "the node has no client certificate";

/** Keeps a stream to the collector open. Nothing else in the hub waits for it. */
export class Reporter {
  state: ReporterState = { state: "disconnected", since: new Date(), detail: "it has not been tried yet" };
  private readonly epoch = randomInt(1, 2 ** 32);
  private sequence = 0;
  private socket: Socket | undefined;
  private closedBytes = 0;
  /** What a proxy or the leader had said before the collector could. */
  private preambleBytes = 0;
  /** For a stream's first reply. It doubles while snapshots run out of time, as their progress cannot be seen here. */
  private snapshotLimitMs = REPLY_LIMIT_MS.first;
  private readonly retry = new Backoff(RETRY_MS.first, RETRY_MS.max);
  private readonly costlyRetry = new Backoff(COSTLY_RETRY_MS.first, COSTLY_RETRY_MS.max);

  constructor(private readonly options: ReporterOptions) {}

  /** Both ways, with TLS. */
  get bytes(): number {
    return this.closedBytes + (this.socket ? this.socket.bytesRead + this.socket.bytesWritten : 0);
  }

  async run(signal: AbortSignal): Promise<void> {
    const { cloud } = this.options;
    if (cloud.link.state === "connecting") await cloud.linkChanged.next(signal);
    while (!signal.aborted) {
      const [began, news] = [performance.now(), new AbortController()];
      const cutShort = (): void => news.abort();
      signal.addEventListener("abort", cutShort);
      const subscriptions = [cloud.linkChanged.add(cutShort), this.options.credentials.changed.add(cutShort)];
      const detail = await this.attempt(signal);
      const wasCostly = this.hasHeardCollector();
      if (detail === NO_ANSWER && this.isSendingSnapshot())
        this.snapshotLimitMs = Math.min(2 * this.snapshotLimitMs, REPLY_LIMIT_MS.max);
      this.closedBytes = this.bytes;
      this.socket = undefined;
      if (!signal.aborted) this.noteFailure(detail);

      if (performance.now() - began >= SETTLED_MS && wasCostly) this.costlyRetry.reset();
      await sleep((wasCostly ? this.costlyRetry : this.retry).nextMs(), news.signal);
      // A whole region's links come back together.
      if (news.signal.aborted) await sleep(Math.random() * RETRY_MS.first, signal);
      for (const unsubscribe of subscriptions) unsubscribe();
      signal.removeEventListener("abort", cutShort);
    }
  }

  /** Resolves to why it ended. */
  private async attempt(signal: AbortSignal): Promise<string> {
    const { cloud, credentials, host } = this.options;
    const ca = await this.options.ca();
    if (signal.aborted) return "the hub is stopping";
    const tls: Credentials = { ...credentials.current(), ...(ca && { ca }) };
    if (!tls.cert) return NO_CERTIFICATE;
    const [way, life, began] = [this.options.way(), new AbortController(), performance.now()];
    const stop = (): void => life.abort("the hub is stopping");
    let conversation: Conversation | undefined;
    const waitingSince = (): number | undefined => (conversation ? conversation.waitingSince : began);

    signal.addEventListener("abort", stop);
    const watchdog = setInterval(() => {
      const since = waitingSince();
      const limitMs = this.isSendingSnapshot() ? this.snapshotLimitMs : REPLY_LIMIT_MS.first;
      if (since !== undefined && performance.now() - since > limitMs) life.abort(NO_ANSWER);
    }, WATCHDOG_MS);
    const subscriptions = [
      credentials.changed.add(() => life.abort("the node has new credentials")),
      cloud.linkChanged.add(({ state }) => {
        // A connection that was silent through an outage may have lost its place in a router on the way.
        const isSuspect = state !== "offline" && waitingSince() !== undefined;
        if (isSuspect || this.options.way().through !== way.through) life.abort("the link has changed");
      }),
    ];
    try {
      this.socket = await way.dial(life.signal);
      this.preambleBytes = this.socket.bytesRead;
      const stream = await openReportStream(this.socket, host, tls, life.signal);
      stream.on("error", (error: ServiceError) => life.abort(causeIn(error)));
      stream.on("status", () => life.abort("it ended the stream"));
      const number = () => ({ epoch: this.epoch, sequence: ++this.sequence });
      conversation = new Conversation(stream, { ...this.options, number });
      conversation.replied.add(() => this.noteReply(way, performance.now() - began));
      await conversation.run(life.signal);
    } catch (error) {
      const cause = messageOf(error) || (codeOf(error) ?? "it cannot be reached");
      life.abort(way.through ? `the pool's leader, ${way.through}, gives no way to it (${cause})` : cause);
    }
    clearInterval(watchdog);
    signal.removeEventListener("abort", stop);
    for (const unsubscribe of subscriptions) unsubscribe();
    return String(life.signal.reason);
  }

  private hasHeardCollector(): boolean {
    return (this.socket?.bytesRead ?? 0) > this.preambleBytes;
  }

  private isSendingSnapshot(): boolean {
    return this.state.state !== "reporting" && this.hasHeardCollector();
  }

  private noteReply({ through }: Way, elapsedMs: number): void {
    if (this.state.state === "reporting") return;
    this.snapshotLimitMs = Math.min(Math.max(2 * elapsedMs, REPLY_LIMIT_MS.first), REPLY_LIMIT_MS.max);
    this.state = { state: "reporting", since: new Date(), through };
    this.retry.reset();
    this.options.problems.clear(UNREACHABLE);
  }

  /** The loss of a stream is no problem until the next attempt fails too, and none at all while the link is down. */
  private noteFailure(detail: string): void {
    const { problems, cloud } = this.options;
    const wasReporting = this.state.state === "reporting";
    this.state = { state: "disconnected", since: wasReporting ? new Date() : this.state.since, detail };
    if (wasReporting || cloud.link.state === "offline") problems.clear(UNREACHABLE);
    else {
      problems.report({
        code: UNREACHABLE,
        message: `this node cannot report to the collector: ${detail}`,
        hint:
          detail === NO_CERTIFICATE
            ? "give the hub a kubeconfig with the node's certificate: the collector takes no token"
            : "check --collector-addr, here and on a pool's leader, --collector-ca-file and the collector's --client-ca-file",
      });
    }
  }
}
