/** Measures how far a follower trails the replicas, and sends it to the cloud when etcd is too slow to reach. */
import { Backoff, type Problems } from "../../base/index.js";
import { LATE_MS, Lag } from "../replica/lag.js";

/** A follower that is this far behind reads from the cloud instead, if it can. */
const GIVE_UP_MS = 15_000;
/** It then avoids the pool for up to this long, and for longer each time that the pool is still too slow. */
const AVOID_MS = { first: 40_000, max: 600_000 };
/** A view's lag is cleared when it has not been read from the pool for this long. A reconnect to etcd takes less. */
const IDLE_MS = 4_000;
const PROBLEM = "pool-slow";

export interface ViewLag {
  /** Its positions are resourceVersions. */
  lag: Lag;
  /** A watch that starts behind the replica may be of any age until it reaches this version. Otherwise 0. */
  catchUpVersion: number;
  /** How many reads from etcd are under way. */
  transfers: number;
  readAt: number;
}

export class FollowerLag {
  private readonly views = new Map<string, ViewLag>();
  private readonly backoff = new Backoff(AVOID_MS.first, AVOID_MS.max);
  private avoidUntil = -Infinity;

  constructor(
    /** How far the roster's heads trail those in etcd. */
    private readonly headsLag: Lag,
    private readonly problems: Problems,
  ) {}

  /** Whether the cloud is to be preferred to the pool. */
  get isTooSlow(): boolean {
    return performance.now() < this.avoidUntil;
  }

  of(name: string): ViewLag {
    const view = this.views.get(name) ?? { lag: new Lag(), catchUpVersion: 0, transfers: 0, readAt: -Infinity };
    this.views.set(name, view);
    return view;
  }

  ms(name: string): number {
    return this.of(name).lag.ms + this.headsLag.ms;
  }

  isLate(name: string): boolean {
    return this.ms(name) > LATE_MS;
  }

  /** `checkpoints` has the head's checkpoint for each view that is being read from the pool. */
  review(checkpoints: Map<string, number>, hasCloud: boolean): void {
    const now = performance.now();
    let worstMs = 0;
    for (const [name, view] of this.views) {
      const checkpoint = checkpoints.get(name);
      if (checkpoint !== undefined) {
        view.readAt = now;
        if (view.lag.isBehind) view.lag.expect(checkpoint);
      }
      if (now - view.readAt <= IDLE_MS) worstMs = Math.max(worstMs, this.ms(name));
      else {
        view.lag.clear();
        view.catchUpVersion = 0;
      }
    }
    if (hasCloud && worstMs > GIVE_UP_MS && !this.isTooSlow) {
      if (now - this.avoidUntil > AVOID_MS.max) this.backoff.reset();
      this.avoidUntil = now + this.backoff.nextMs();
    }
    if (hasCloud && this.isTooSlow) this.report("so it reads from the cloud for now");
    else if (worstMs > LATE_MS) this.report("so its answers are behind and have a Warning");
    else this.problems.clear(PROBLEM);
  }

  private report(effect: string): void {
    this.problems.report({
      code: PROBLEM,
      message: `the pool's changes reach this hub too slowly, ${effect}`,
      hint: "check the network between this node and the pool's etcd",
    });
  }
}
