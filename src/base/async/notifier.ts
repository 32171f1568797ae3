import { Emitter, type Unsubscribe } from "./emitter.js";

/** Wakes one loop for any of several changes, also for one that came while the loop was busy. */
export class Notifier {
  private hasRung = false;
  private readonly rung = new Emitter();
  private readonly subscriptions: Unsubscribe[];

  constructor(...changes: { add(listener: () => void): Unsubscribe }[]) {
    this.subscriptions = changes.map((change) => change.add(() => this.ring()));
  }

  ring(): void {
    this.hasRung = true;
    this.rung.emit();
  }

  /** Resolves once it has rung since the last call, after `limitMs`, or when `signal` aborts. */
  async next(signal: AbortSignal, limitMs?: number): Promise<void> {
    const timer = limitMs === undefined ? undefined : setTimeout(() => this.ring(), limitMs);
    if (!this.hasRung) await this.rung.next(signal);
    clearTimeout(timer);
    this.hasRung = false;
  }

  close(): void {
    for (const unsubscribe of this.subscriptions) unsubscribe();
  }
}
