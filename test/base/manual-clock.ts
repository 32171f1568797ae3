import { setImmediate as nextTurn } from "node:timers/promises";
import type { Clock } from "../../src/base/async/time.js";

/** A clock that moves only when a test calls `advance`. */
export class ManualClock implements Clock {
  #now = 0;
  readonly #sleepers = new Set<{ dueAt: number; wake: () => void }>();

  now(): number {
    return this.#now;
  }

  sleep(ms: number, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      if (signal?.aborted) return resolve();
      const wake = (): void => {
        this.#sleepers.delete(sleeper);
        signal?.removeEventListener("abort", wake);
        resolve();
      };
      const sleeper = { dueAt: this.#now + Math.max(0, ms), wake };
      this.#sleepers.add(sleeper);
      signal?.addEventListener("abort", wake);
    });
  }

  /** Moves on by `ms`. Sleepers wake in order, each at its own time, and their promises settle before the next wakes. */
  async advance(ms: number): Promise<void> {
    const end = this.#now + ms;
    for (;;) {
      await nextTurn();
      const [first] = [...this.#sleepers].sort((a, b) => a.dueAt - b.dueAt);
      if (!first || first.dueAt > end) break;
      this.#now = first.dueAt;
      first.wake();
    }
    this.#now = end;
  }
}
