import type { RequestContext } from "../context.js";
import type { Middleware } from "../middleware.js";
import type { ProxyResponse } from "../response.js";
import { type QuotaKey, quotaKeyOf } from "./quota.js";

/** A step takes a few milliseconds at worst, and kubelet's request needs about a dozen turns of the event loop. */
const STEPS_PER_TURN = 8;

interface Waiter {
  signal: AbortSignal;
  resolve(): void;
}

/**
 * Shares the event loop fairly. A pod's request takes two steps here: one before it is handled, and one before its
 * response is sent. Only a few steps run in each turn of the loop, round-robin by identity. The node's requests never
 * wait, so a thousand requests from a pod do not delay kubelet's.
 */
export class FairQueue {
  private readonly queues = new Map<QuotaKey, Waiter[]>();
  private steps = 0;

  /** `checkRoom` may throw to refuse a read. It is called at both steps. */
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
    // All requests that waited for the same upstream list get here at once.
    await this.wait(quotaKey, signal);
    if (isRead) this.checkRoom(quotaKey);
    return answer;
  }

  private wait(quotaKey: QuotaKey, signal: AbortSignal): Promise<void> | undefined {
    if (this.steps < STEPS_PER_TURN) return void this.step();
    const queue = this.queues.get(quotaKey) ?? [];
    this.queues.set(quotaKey, queue);
    return new Promise((resolve) => queue.push({ signal, resolve }));
  }

  private step(): void {
    if (this.steps++ === 0) setImmediate(() => this.nextTurn());
  }

  private nextTurn(): void {
    this.steps = 0;
    for (const [quotaKey, queue] of this.queues) {
      if (this.steps >= STEPS_PER_TURN) return;
      const waiter = queue.shift();
      // The key moves to the end of the map, where this loop will reach it again.
      this.queues.delete(quotaKey);
      if (queue.length > 0) this.queues.set(quotaKey, queue);
      if (!waiter?.signal.aborted) this.step();
      waiter?.resolve();
    }
  }
}
