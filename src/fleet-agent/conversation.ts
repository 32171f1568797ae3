import { Emitter } from "../base/index.js";
import { changesBetween, HEARTBEAT_MS, isEmpty, type NodeState, type Reply, type Report } from "../fleet-api/index.js";
import type { Depth } from "./observer.js";
import type { ReportStream } from "./uplink.js";

export interface ConversationOptions {
  nodeName: string;
  observe(depth: Depth): Promise<NodeState>;
  /** Runs the readiness check, and the runtime's, now. */
  check(signal: AbortSignal): Promise<void>;
  number(): Pick<Report, "epoch" | "sequence">;
}

/** Looking costs no request, and pods that start together travel together. */
const LOOK_MS = 500;
/** More than a collector ever has open. */
const MAX_REQUESTS = 16;

/**
 * One stream's reports: a snapshot, and then changes. Only one is ever under way, and the next is taken from the
 * state at that time, so a slow collector causes no backlog.
 */
export class Conversation {
  /** Since when the collector has owed a reply. */
  waitingSince: number | undefined;
  readonly replied = new Emitter();
  private told: NodeState | undefined;
  private lastSequence = 0;
  private wholeAt = 0;
  private openRequests = 0;
  private readonly answers: number[] = [];
  private readonly stirred = new Emitter();

  constructor(
    private readonly stream: ReportStream,
    private readonly options: ConversationOptions,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    this.stream.on("data", (reply: Reply) => void this.hear(reply, signal));
    const timer = setInterval(() => this.stirred.emit(), LOOK_MS);
    try {
      while (!signal.aborted) {
        if (this.waitingSince === undefined) await this.speak(signal);
        await this.stirred.next(signal);
      }
    } finally {
      clearInterval(timer);
    }
  }

  private async speak(signal: AbortSignal): Promise<void> {
    const answers = this.answers.splice(0);
    this.openRequests -= answers.length;
    const before = answers.length > 0 ? undefined : this.told;
    const isWhole = !before || performance.now() - this.wholeAt >= HEARTBEAT_MS;
    const state = await this.options.observe(answers.length > 0 ? "fresh" : isWhole ? "whole" : "prompt");
    const changes = before ? changesBetween(before, state) : { ...state, removedPods: [] };
    if (signal.aborted || (!isWhole && isEmpty(changes))) return;
    const number = this.options.number();
    this.stream.write({
      ...number,
      ...changes,
      ...(!before && { snapshot: true, node: this.options.nodeName, answers }),
      ...(changes.status?.history && { clock: new Date().toISOString() }),
    });
    this.told = state;
    this.lastSequence = number.sequence;
    this.waitingSince = performance.now();
    if (isWhole) this.wholeAt = this.waitingSince;
  }

  private async hear({ received, gap, request }: Reply, signal: AbortSignal): Promise<void> {
    if (gap) this.told = undefined;
    if (received === this.lastSequence) {
      this.waitingSince = undefined;
      this.replied.emit();
    }
    if (!request || this.openRequests >= MAX_REQUESTS) return;
    this.openRequests++;
    if (request.kind === "check") await this.options.check(signal);
    this.answers.push(request.id);
    this.stirred.emit();
  }
}
