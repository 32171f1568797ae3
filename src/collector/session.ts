import type { Reply, Report, RequestKind } from "../fleet-api/index.js";
import { RequestError } from "./request-error.js";

/** The collector's end of a node's stream. */
export interface NodeStream {
  /** Returns false if the node has left too many replies unread. */
  send(reply: Partial<Reply>): boolean;
  end(reason: RequestError): void;
  /** The bytes received on the connection, including those of an incomplete report. */
  bytesRead(): number;
}

/** A readiness check may have to fetch from the cloud over a slow link. */
const REQUEST_TIMEOUT_MS = 20_000;
const MAX_PENDING_REQUESTS = 4;

/** The state of one node's stream: the sequence of its reports, and the requests that it has not answered yet. */
export class Session {
  lastReportAt = performance.now();
  private progress = { bytes: 0, at: this.lastReportAt };
  private last: Pick<Report, "epoch" | "sequence"> | undefined;
  private lastRequest = 0;
  private readonly requests = new Map<number, (failure?: RequestError) => void>();

  constructor(
    readonly stream: NodeStream,
    /** When the node's certificate expires, in ms since 1970. */
    readonly validUntil: number,
  ) {}

  /** When bytes last arrived, as sampled by calls of this method. One report may take minutes on a slow link. */
  activeAt(now: number): number {
    const bytes = this.stream.bytesRead();
    if (bytes > this.progress.bytes) this.progress = { bytes, at: now };
    return Math.max(this.lastReportAt, this.progress.at);
  }

  /** Whether the report can be applied. After a gap, only a snapshot can. */
  isNextInSequence({ snapshot, epoch, sequence }: Report): boolean {
    const isNext = snapshot || (epoch === this.last?.epoch && sequence === this.last.sequence + 1);
    this.last = isNext ? { epoch, sequence } : undefined;
    return isNext;
  }

  request(kind: RequestKind): Promise<void> {
    if (this.requests.size >= MAX_PENDING_REQUESTS)
      return Promise.reject(new RequestError("exhausted", "the node has yet to answer earlier requests"));
    const id = ++this.lastRequest;
    return new Promise((resolve, reject) => {
      const timer = setTimeout(
        () => settle(new RequestError("timeout", "the node did not answer in time")),
        REQUEST_TIMEOUT_MS,
      );
      const settle = (failure?: RequestError): void => {
        clearTimeout(timer);
        this.requests.delete(id);
        if (failure) reject(failure);
        else resolve();
      };
      this.requests.set(id, settle);
      this.stream.send({ request: { id, kind } });
    });
  }

  answered(ids: number[]): void {
    for (const id of ids) this.requests.get(id)?.();
  }

  closed(): void {
    for (const settle of this.requests.values()) settle(new RequestError("unavailable", "the node's stream has ended"));
  }
}
