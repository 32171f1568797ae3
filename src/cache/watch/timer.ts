import { Cancellation, type Clock } from "../../base/index.js";

/** A `setTimeout` on a `Clock`. It starts at once. Restarting a running timer only moves its deadline. */
export class Timer {
  private dueAt = 0;
  private isRunning = false;
  private readonly cancelled = new Cancellation();

  constructor(
    private readonly clock: Clock,
    private readonly ms: number,
    private readonly onDue: () => void,
  ) {
    this.restart();
  }

  /** Calls `onDue` after `ms` from now, even if it has fired before. It does nothing once the timer is cancelled. */
  restart(): void {
    this.dueAt = this.clock.now() + this.ms;
    if (!this.isRunning) void this.run();
  }

  cancel(): void {
    this.cancelled.abort("cancelled");
  }

  private async run(): Promise<void> {
    const { clock, cancelled } = this;
    this.isRunning = true;
    while (!cancelled.aborted && clock.now() < this.dueAt)
      await clock.sleep(Math.ceil(this.dueAt - clock.now()), cancelled);
    this.isRunning = false;
    if (!cancelled.aborted) this.onDue();
  }
}
