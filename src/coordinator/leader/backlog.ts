import type { Notifier } from "../../base/index.js";
import type { MirrorEvent, Principal, Reflector } from "../../cache/index.js";
import type { ItemChange } from "../replica/batch.js";

/** An etcd that falls this far behind is sent the difference instead. */
const MAX_BYTES = 16 * 1024 * 1024;

/** The cloud's own events that have yet to go into etcd. */
export class Backlog {
  /** No more will come, and those after the checkpoint are lost. */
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
    this.notifier.ring();
  }

  private add(events: readonly MirrorEvent[]): void {
    // What a mirror sends across a gap is a difference, which no watch could resume from.
    if (this.bytes > MAX_BYTES || this.reflector.mirror.view.record.historyStartVersion > this.checkpoint) this.close();
    if (this.isBroken) return;
    for (const event of events) {
      this.checkpoint = Math.max(this.checkpoint, event.version);
      if (event.type === "BOOKMARK") continue;
      this.since ??= performance.now();
      this.events.push({ type: event.type, item: event.item });
      this.bytes += event.item.raw.length;
    }
    this.notifier.ring();
  }
}
