import { LRUCache } from "lru-cache";

/** A review is about a kilobyte, so a flood costs the link at most 10 kB a second. */
export const ALL_SOURCES: Limit = { burst: 48, perSecond: 10 };
/** This is well under the total, so that one pod's flood leaves room for the others. */
export const ONE_SOURCE: Limit = { burst: 16, perSecond: 2 };
/** This is more addresses than a node has pods. */
const MAX_SOURCES = 1_024;

interface Limit {
  /** This is also the most that may be in flight at once. */
  burst: number;
  perSecond: number;
}

/** Call it once, when the work ends. Work for a token that proved valid is not counted. */
export type Release = (wasValid: boolean) => void;

/** Limits the requests that unknown callers may cause on the link, for each source address and in total. */
export class RateLimiter {
  private readonly all: Bucket;
  private readonly sources = new LRUCache<string, Bucket>({ max: MAX_SOURCES });

  constructor(private readonly now: () => number = () => performance.now()) {
    this.all = new Bucket(ALL_SOURCES, now());
  }

  /** Nothing if the limit is reached. */
  enter(source: string): Release | undefined {
    const now = this.now();
    const own = this.sources.get(source) ?? new Bucket(ONE_SOURCE, now);
    const buckets = [own, this.all];
    if (!buckets.every((bucket) => bucket.hasRoom(now))) return undefined;
    this.sources.set(source, own);
    for (const bucket of buckets) bucket.inFlight++;
    return (wasValid) => {
      for (const bucket of buckets) bucket.release(wasValid ? 0 : 1, this.now());
    };
  }
}

class Bucket {
  inFlight = 0;
  private level = 0;

  constructor(
    private readonly limit: Limit,
    private drainedAt: number,
  ) {}

  hasRoom(now: number): boolean {
    this.drain(now);
    return this.level + this.inFlight + 1 <= this.limit.burst;
  }

  release(cost: number, now: number): void {
    this.drain(now);
    this.inFlight--;
    this.level += cost;
  }

  private drain(now: number): void {
    this.level = Math.max(0, this.level - ((now - this.drainedAt) * this.limit.perSecond) / 1000);
    this.drainedAt = now;
  }
}
