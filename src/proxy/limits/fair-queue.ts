import type { RequestContext } from "../context.js";
import type { Middleware } from "../middleware.js";
import type { ProxyResponse } from "../response.js";
import { type QuotaKey, quotaKeyOf } from "./quota.js";

/** A step takes a few milliseconds at worst, and kubelet's request needs about a dozen turns of the event loop. */
const STEPS_A_TURN = 8;

interface Waiter {
  signal: AbortSignal;
  go(): void;
}

/**
 * Shares the one thread. Pods start on a request, and on its answer, a few in each turn of the event loop and one
 * identity after the other. The node never waits, so a thousand of a pod's requests do not stand before kubelet's.
 */
export class FairQueue {
  private readonly queues = new Map<QuotaKey, Waiter[]>();
  private steps = 0;

  /** `checkRoom` may refuse a read, before it begins and before it is answered. */
  constructor(private readonly checkRoom: (quotaKey: QuotaKey) => void) {}

  readonly middleware: Middleware = (context, next) =>
    context.principal.credentialMode === "node" ? next(context) : this.paced(context, () => next(context));

  private async paced(
    { principal, message, signal }: RequestContext,
    next: () => Promise<ProxyResponse>,
  ): Promise<ProxyResponse> {
    const [quotaKey, isRead] = [quotaKeyOf(principal), message.method === "GET"];
    await this.wait(quotaKey, signal);
    signal.throwIfAborted();
    if (isRead) this.checkRoom(quotaKey);
    const answer = await next();
    // All who waited for one list from the cloud get here at once.
    await this.wait(quotaKey, signal);
    if (isRead) this.checkRoom(quotaKey);
    return answer;
  }

  private wait(quotaKey: QuotaKey, signal: AbortSignal): Promise<void> | undefined {
    if (this.steps < STEPS_A_TURN) return void this.step();
    const queue = this.queues.get(quotaKey) ?? [];
    this.queues.set(quotaKey, queue);
    return new Promise((go) => queue.push({ signal, go }));
  }

  private step(): void {
    if (this.steps++ === 0) setImmediate(() => this.nextTurn());
  }

  private nextTurn(): void {
    this.steps = 0;
    for (const [quotaKey, queue] of this.queues) {
      if (this.steps >= STEPS_A_TURN) return;
      const waiter = queue.shift();
      // To the back of the line, where this loop will come to it again.
      this.queues.delete(quotaKey);
      if (queue.length > 0) this.queues.set(quotaKey, queue);
      if (!waiter?.signal.aborted) this.step();
      waiter?.go();
    }
  }
}
