import { Emitter, Notifier } from "../base/index.js";
import { changesBetween, HEARTBEAT_MS, isEmpty, type NodeState, type Reply, type Report } from "../fleet-api/index.js";
import type { UsageFreshness } from "./observer.js";
import type { ReportStream } from "./report-stream.js";

export interface ReportSessionOptions {
  nodeName: string;
  observe(freshness: UsageFreshness): Promise<NodeState>;
  /** Runs the readiness check and the runtime check now. */
  check(signal: AbortSignal): Promise<void>;
  nextSequence(): Pick<Report, "epoch" | "sequence">;
}

/** How often the state is compared with the last report. Pods that start together then share one report. */
const POLL_MS = 500;
/** This is more than a collector ever has open. */
const MAX_OPEN_REQUESTS = 16;

/**
 * Sends the reports of one stream: a snapshot, and then changes. Only one report is in flight at a time, and the next
 * is built from the state at that moment, so a slow collector causes no backlog.
 */
export class ReportSession {
  /** When the report that awaits a reply was sent. Undefined if there is none. */
  waitingSince: number | undefined;
  readonly replied = new Emitter();
  private lastSent: NodeState | undefined;
  private lastSequence = 0;
  private fullReportAt = 0;
  private openRequests = 0;
  private readonly answers: number[] = [];
  private readonly answered = new Notifier();

  constructor(
    private readonly stream: ReportStream,
    private readonly options: ReportSessionOptions,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    this.stream.on("data", (reply: Reply) => void this.onReply(reply, signal));
    while (!signal.aborted) {
      if (this.waitingSince === undefined) await this.sendReport(signal);
      await this.answered.next(signal, POLL_MS);
    }
  }

  private async sendReport(signal: AbortSignal): Promise<void> {
    const answers = this.answers.splice(0);
    this.openRequests -= answers.length;
    const before = answers.length > 0 ? undefined : this.lastSent;
    const isFull = !before || performance.now() - this.fullReportAt >= HEARTBEAT_MS;
    const state = await this.options.observe(answers.length > 0 ? "fresh" : isFull ? "sampled" : "unchanged");
    const changes = before ? changesBetween(before, state) : { ...state, removedPods: [] };
    if (signal.aborted || (!isFull && isEmpty(changes))) return;
    const position = this.options.nextSequence();
    this.stream.write({
      ...position,
      ...changes,
      ...(!before && { snapshot: true, node: this.options.nodeName, answers }),
      ...(changes.status?.history && { clock: new Date().toISOString() }),
    });
    this.lastSent = state;
    this.lastSequence = position.sequence;
    this.waitingSince = performance.now();
    if (isFull) this.fullReportAt = this.waitingSince;
  }

  private async onReply({ received, gap, request }: Reply, signal: AbortSignal): Promise<void> {
    if (gap) this.lastSent = undefined;
    if (received === this.lastSequence) {
      this.waitingSince = undefined;
      this.replied.emit();
    }
    if (!request || this.openRequests >= MAX_OPEN_REQUESTS) return;
    this.openRequests++;
    if (request.kind === "check") await this.options.check(signal);
    this.answers.push(request.id);
    this.answered.notify();
  }
}
