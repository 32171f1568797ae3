import { Emitter } from "./emitter.js";
import { sleep } from "./time.js";

/** Open watches compare all their objects at each announcement. A burst gets a fifth of the time at most. */
const REST_PER_WORK = 4;

/** Tells open watches of a change at once, and of a burst of them at a pace. */
export class Announcer {
  readonly announced = new Emitter();
  private readonly noted = new Emitter();
  private isDue = false;

  note(): void {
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
      await sleep((performance.now() - startedAt) * REST_PER_WORK, signal);
    }
  }
}
