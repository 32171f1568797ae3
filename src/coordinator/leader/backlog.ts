import type { Notifier } from "../../base/index.js";
import type { MirrorEvent, Principal, Reflector } from "../../cache/index.js";
import type { ItemChange } from "../replica/batch.js";

/** Above this size the backlog is dropped, and etcd is sent the difference between the states instead. */
const MAX_BYTES = 16 * 1024 * 1024;

/** Buffers the cloud's events that have not been written to etcd yet. */
export class Backlog {
  /** True once it takes no more events. Those after its checkpoint are lost. */
  isBroken = false;
  /** When the oldest of the events arrived. */
  private since: number | undefined;
  private events: ItemChange[] = [];
  private bytes = 0;
  private readonly unsubscribe: (() => void) | undefined;

  constructor(
    private readonly reflector: Reflector,
    private checkpoint: number,
    principal: Principal,
    private readonly notifier: Notifier,
  ) {
    this.unsubscribe = reflector.watch(
      { send: (events) => this.add(events), end: () => this.close() },
      checkpoint,
      principal,
    );
    if (this.isBroken) this.unsubscribe();
  }

  take(): { events: ItemChange[]; checkpoint: number; since: number } {
    const since = this.since ?? performance.now();
    this.since = undefined;
    this.bytes = 0;
    return { events: this.events.splice(0), checkpoint: this.checkpoint, since };
  }

  close(): void {
    this.isBroken = true;
    this.unsubscribe?.();
    this.notifier.notify();
  }

  private add(events: readonly MirrorEvent[]): void {
    // After a gap a mirror sends a difference instead of real events, and no watch could resume from that.
    if (this.bytes > MAX_BYTES || this.reflector.mirror.view.record.historyStartVersion > this.checkpoint) this.close();
    if (this.isBroken) return;
    for (const event of events) {
      this.checkpoint = Math.max(this.checkpoint, event.version);
      if (event.type === "BOOKMARK") continue;
      this.since ??= performance.now();
      this.events.push({ type: event.type, item: event.item });
      this.bytes += event.item.raw.length;
    }
    this.notifier.notify();
  }
}
