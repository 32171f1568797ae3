import { LRUCache } from "lru-cache";

/** A review is about a kilobyte on the link, so a flood costs it at most 10 kB a second. */
export const ALL_SOURCES: Limit = { burst: 48, perSecond: 10 };
/** Well under the whole, so that one pod's flood leaves room for the others. */
export const ONE_SOURCE: Limit = { burst: 16, perSecond: 2 };
/** More addresses than a node has pods. */
const MAX_SOURCES = 1_024;

interface Limit {
  /** Also the most that may be under way at once. */
  burst: number;
  perSecond: number;
}

/** Called once, at the end. Work that proved `rightful` is not counted. */
export type Leave = (rightful: boolean) => void;

/** Limits the work that the link does for callers whom the hub does not know: for each address, and for all. */
export class RateLimiter {
  private readonly all: Bucket;
  private readonly sources = new LRUCache<string, Bucket>({ max: MAX_SOURCES });

  constructor(private readonly now: () => number = () => performance.now()) {
    this.all = new Bucket(ALL_SOURCES, now());
  }

  /** Nothing if the limit is reached. */
  enter(source: string): Leave | undefined {
    const now = this.now();
    const own = this.sources.get(source) ?? new Bucket(ONE_SOURCE, now);
    const buckets = [own, this.all];
    if (!buckets.every((bucket) => bucket.hasRoom(now))) return undefined;
    this.sources.set(source, own);
    for (const bucket of buckets) bucket.underWay++;
    return (rightful) => {
      for (const bucket of buckets) bucket.leave(rightful ? 0 : 1, this.now());
    };
  }
}

class Bucket {
  underWay = 0;
  private debt = 0;

  constructor(
    private readonly limit: Limit,
    private drainedAt: number,
  ) {}

  hasRoom(now: number): boolean {
    this.drain(now);
    return this.debt + this.underWay + 1 <= this.limit.burst;
  }

  leave(cost: number, now: number): void {
    this.drain(now);
    this.underWay--;
    this.debt += cost;
  }

  private drain(now: number): void {
    this.debt = Math.max(0, this.debt - ((now - this.drainedAt) * this.limit.perSecond) / 1000);
    this.drainedAt = now;
  }
}
