import type { Reply, Report, RequestKind } from "../fleet-api/index.js";
import { RequestError } from "./request-error.js";

/** The collector's end of a node's stream. */
export interface NodeStream {
  /** False if the node has left too much unread. */
  send(reply: Partial<Reply>): boolean;
  end(why: RequestError): void;
  /** What has arrived on its connection, the first part of a report included. */
  bytesRead(): number;
}

/** A check may fetch from the cloud, over a slow link. */
const ANSWER_LIMIT_MS = 20_000;
const MAX_REQUESTS = 4;

/** One stream of one node: whether its reports follow each other, and what it has been asked. */
export class Line {
  heardAt = performance.now();
  private progress = { bytes: 0, at: this.heardAt };
  private last: Pick<Report, "epoch" | "sequence"> | undefined;
  private lastRequest = 0;
  private readonly requests = new Map<number, (failure?: RequestError) => void>();

  constructor(
    readonly stream: NodeStream,
    /** When its certificate ends, in ms since 1970. */
    readonly validUntil: number,
  ) {}

  /** When bytes last arrived, as far as calls of this have seen. A report may take minutes on a narrow link. */
  activeAt(now: number): number {
    const bytes = this.stream.bytesRead();
    if (bytes > this.progress.bytes) this.progress = { bytes, at: now };
    return Math.max(this.heardAt, this.progress.at);
  }

  /** Whether the report can be applied. After a gap, only a snapshot can. */
  follows({ snapshot, epoch, sequence }: Report): boolean {
    const isNext = snapshot || (epoch === this.last?.epoch && sequence === this.last.sequence + 1);
    this.last = isNext ? { epoch, sequence } : undefined;
    return isNext;
  }

  ask(kind: RequestKind): Promise<void> {
    if (this.requests.size >= MAX_REQUESTS)
      return Promise.reject(new RequestError("excessive", "the node has yet to answer earlier requests"));
    const id = ++this.lastRequest;
    return new Promise((resolve, reject) => {
      const timer = setTimeout(
        () => settle(new RequestError("late", "the node did not answer in time")),
        ANSWER_LIMIT_MS,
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
