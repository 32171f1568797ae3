import type { Answer } from "../response.js";
import type { Exchange } from "../context.js";
import type { Middleware } from "../middleware.js";
import { type Party, partyOf } from "./quota.js";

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
export class Turns {
  private readonly queues = new Map<Party, Waiter[]>();
  private steps = 0;

  /** `checkRoom` may refuse a read, before it begins and before it is answered. */
  constructor(private readonly checkRoom: (party: Party) => void) {}

  readonly middleware: Middleware = (exchange, next) =>
    exchange.asker.speaker === "node" ? next(exchange) : this.paced(exchange, () => next(exchange));

  private async paced({ asker, message, signal }: Exchange, next: () => Promise<Answer>): Promise<Answer> {
    const [party, isRead] = [partyOf(asker), message.method === "GET"];
    await this.wait(party, signal);
    signal.throwIfAborted();
    if (isRead) this.checkRoom(party);
    const answer = await next();
    // All who waited for one list from the cloud get here at once.
    await this.wait(party, signal);
    if (isRead) this.checkRoom(party);
    return answer;
  }

  private wait(party: Party, signal: AbortSignal): Promise<void> | undefined {
    if (this.steps < STEPS_A_TURN) return void this.step();
    const queue = this.queues.get(party) ?? [];
    this.queues.set(party, queue);
    return new Promise((go) => queue.push({ signal, go }));
  }

  private step(): void {
    if (this.steps++ === 0) setImmediate(() => this.nextTurn());
  }

  private nextTurn(): void {
    this.steps = 0;
    for (const [party, queue] of this.queues) {
      if (this.steps >= STEPS_A_TURN) return;
      const waiter = queue.shift();
      // To the back of the line, where this loop will come to it again.
      this.queues.delete(party);
      if (queue.length > 0) this.queues.set(party, queue);
      if (!waiter?.signal.aborted) this.step();
      waiter?.go();
    }
  }
}
