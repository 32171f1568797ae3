/**
 * Limits what all the tunnels of one node have in flight. TCP alone would fill the queue of a slow link, and a
 * heartbeat would wait behind that, even on a connection of its own.
 */
import { type Clock, Mutex, systemClock } from "../base/index.js";

/** The link's queue should hold no more tunnel data than it can send in this time. */
const QUEUE_MS = 500;
/** The least takes half a second at 64 kbit/s. The most bounds the queue when a fast link suddenly becomes slow. */
const WINDOW_BYTES = { min: 4 * 1024, max: 256 * 1024 };
/** A longer round trip is taken for a queue, and does not widen the window. */
const MAX_ROUND_TRIP_MS = 1_000;
/** After this pause the link may be another, and all that was sent has arrived. */
const IDLE_MS = 2_000;
/** One HTTP/2 frame, so that tunnels take turns. */
const SLICE_BYTES = 16 * 1024;

/** Sends a window of bytes, waits until they have arrived, and sizes the next window by how long that took. */
export class Pacer {
  /** The round trip of the link when it has no queue. */
  roundTripMs = 0;
  private windowBytes = WINDOW_BYTES.min;
  private sentBytes = 0;
  private windowStartedAt = 0;
  private activeAt = Number.NEGATIVE_INFINITY;
  private readonly turns = new Mutex();

  /** `confirm` resolves once the peer has received all that was sent, or the connection is lost. */
  constructor(
    private readonly confirm: () => Promise<unknown>,
    private readonly clock: Pick<Clock, "now"> = systemClock,
  ) {}

  /** Resolves with how many of `wanted` bytes may be sent now. Send them at once. */
  take(wanted: number): Promise<number> {
    return this.turns.run(async () => {
      if (this.clock.now() - this.activeAt > IDLE_MS) this.startWindow(WINDOW_BYTES.min);
      else if (this.sentBytes >= this.windowBytes) {
        await this.confirm();
        const allowedMs = QUEUE_MS + Math.min(this.roundTripMs, MAX_ROUND_TRIP_MS);
        const growth = Math.min(2, allowedMs / (this.clock.now() - this.windowStartedAt));
        this.startWindow(Math.floor(this.windowBytes * growth));
      }
      const granted = Math.min(wanted, SLICE_BYTES, this.windowBytes - this.sentBytes);
      this.sentBytes += granted;
      this.activeAt = this.clock.now();
      return granted;
    });
  }

  private startWindow(bytes: number): void {
    this.windowBytes = Math.max(WINDOW_BYTES.min, Math.min(WINDOW_BYTES.max, bytes));
    this.sentBytes = 0;
    this.windowStartedAt = this.clock.now();
  }
}
