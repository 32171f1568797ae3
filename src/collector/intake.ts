import { type Log, sleep } from "../base/index.js";
import {
  changesBetween,
  isEmpty,
  MAX,
  type NodeState,
  type Report,
  type RequestKind,
  SILENCE_MS,
  withChanges,
} from "../fleet-api/index.js";
import { Line, type NodeStream } from "./line.js";
import { RateLimit } from "./rate-limit.js";
import { readReport } from "./read-report.js";
import { RequestError } from "./request-error.js";
import type { FleetStore } from "./store.js";

interface Caller {
  rateLimit: RateLimit;
  line?: Line | undefined;
  /** When it turns silent unless it is heard, on the monotonic clock. */
  deadline: number;
}

/** A hub whose stream broke is back within a few seconds if it can be at all. */
const RETURN_MS = 10_000;
const SWEEP_MS = 1_000;
/** Far beyond what one collector can serve. It bounds the harm of an authority that signs too freely. */
const MAX_NODES = 50_000;

/** Takes the nodes' reports into the store, and notices who has fallen silent. */
export class Intake {
  readonly counts = { reports: 0, refusals: 0 };
  private readonly callers = new Map<string, Caller>();

  constructor(
    private readonly store: FleetStore,
    private readonly log: Log,
  ) {
    for (const { name } of store.all()) this.callerOf(name);
  }

  /** `name` is from a verified certificate. Gives what to call with each message, and when the stream has gone. */
  accept(name: string, validUntil: number, stream: NodeStream): { receive(bytes: Buffer): void; closed(): void } {
    const caller = this.callerOf(name);
    this.hangUp(caller, new RequestError("conflict", "another stream now reports for this node"));
    const line = new Line(stream, validUntil);
    caller.line = line;
    return {
      receive: (bytes) => {
        if (caller.line !== line) return;
        try {
          this.receive(name, caller, line, bytes);
        } catch (error) {
          if (!(error instanceof RequestError)) throw error;
          this.counts.refusals++;
          // One that floods would flood the log too.
          if (error.httpStatus !== 429) this.log.warn({ node: name }, error.message);
          this.hangUp(caller, error);
        }
      },
      closed: () => {
        if (caller.line === line) this.hangUp(caller);
      },
    };
  }

  /** Resolves once the node's answer is in the store. */
  async ask(name: string, kind: RequestKind): Promise<void> {
    const line = this.callers.get(name)?.line;
    if (!line) throw new RequestError("unavailable", "the node is not connected, and cannot be dialled");
    await line.ask(kind);
  }

  retire(name: string): void {
    if (this.callers.get(name)?.line)
      throw new RequestError("conflict", "the node still reports, and would be back at once; stop its hub first");
    this.callers.delete(name);
    this.store.delete(name);
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      for (const [name, caller] of this.callers) this.sweep(name, caller);
      await sleep(SWEEP_MS, signal);
    }
  }

  private callerOf(name: string): Caller {
    const known = this.callers.get(name);
    if (known) return known;
    if (this.callers.size >= MAX_NODES) throw new RequestError("excessive", `the collector has ${MAX_NODES} nodes`);
    const caller = { rateLimit: new RateLimit(), deadline: performance.now() + SILENCE_MS };
    this.callers.set(name, caller);
    return caller;
  }

  private hangUp(caller: Caller, why?: RequestError): void {
    const { line } = caller;
    if (!line) return;
    caller.line = undefined;
    caller.deadline = Math.min(caller.deadline, performance.now() + RETURN_MS);
    line.closed();
    if (why) line.stream.end(why);
  }

  private receive(name: string, caller: Caller, line: Line, bytes: Buffer): void {
    if (!caller.rateLimit.take(bytes.length))
      throw new RequestError("excessive", "the node reports too much, too fast");
    const now = Date.now();
    const report = readReport(bytes, now);
    if (report.node ? report.node !== name : report.snapshot)
      throw new RequestError("forbidden", `this certificate may report only as ${name}`);
    const follows = line.follows(report);
    if (follows) {
      this.apply(name, report, now, bytes.length);
      this.counts.reports++;
      line.heardAt = performance.now();
      caller.deadline = line.heardAt + SILENCE_MS;
      line.answered(report.answers);
    }
    if (!line.stream.send({ received: report.sequence, ...(!follows && { gap: true }) }))
      throw new RequestError("excessive", "the node does not read the collector's replies");
  }

  private apply(name: string, report: Report, now: number, bytes: number): void {
    const { store } = this;
    const before = store.get(name);
    // A snapshot too is kept as a change, so that what it repeats is not held twice.
    const changes = before && report.snapshot ? changesBetween(before, report as NodeState) : report;
    if (before?.presence !== "reporting" || !isEmpty(changes)) {
      const { status, pods } = before ? withChanges(before, changes) : (report as NodeState);
      if (pods.length > MAX.pods) throw new RequestError("invalid", `the node has more than ${MAX.pods} pods`);
      let silences = before?.silences ?? [];
      if (before?.presence === "silent") silences = [...silences, { from: before.seenAt, until: now }];
      store.put(
        { name, status, pods, seenAt: now, presence: "reporting", silences: silences.slice(-MAX.entries) },
        bytes,
      );
    }
    store.hear(name, now);
  }

  private sweep(name: string, caller: Caller): void {
    const [now, { line }] = [performance.now(), caller];
    if (line && now - line.activeAt(now) >= SILENCE_MS)
      this.hangUp(caller, new RequestError("late", "the node has been silent"));
    else if (line && Date.now() > line.validUntil)
      this.hangUp(caller, new RequestError("unauthenticated", "the node's certificate has expired"));
    if (now < caller.deadline) return;
    const record = this.store.get(name);
    if (record && record.presence !== "silent")
      this.store.put({ ...record, presence: "silent", seenAt: this.store.lastSeen(record) });
    if (!record && !caller.line) this.callers.delete(name);
  }
}
