import { Emitter } from "./emitter.js";
import { sleep } from "./time.js";

/**
 * Each announcement makes the open watches compare all their objects. Pausing this many times as long as that took
 * limits a burst to a fifth of the time.
 */
const PAUSE_FACTOR = 4;

/** Tells open watches of changes. The first change is announced at once, and a burst of them is throttled. */
export class Announcer {
  readonly announced = new Emitter();
  private readonly noted = new Emitter();
  private isDue = false;

  notify(): void {
    this.isDue = true;
    this.noted.emit();
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      if (!this.isDue) {
        await this.noted.next(signal);
        continue;
      }
      this.isDue = false;
      const startedAt = performance.now();
      this.announced.emit();
      await sleep((performance.now() - startedAt) * PAUSE_FACTOR, signal);
    }
  }
}
