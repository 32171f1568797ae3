import type { Socket } from "node:net";

/** A handshake and its snapshot take a few milliseconds, so a turn of the event loop stays well under 100. */
const EACH_TURN = 8;
/** A hub gives up after 30 s, and a handshake with one that is about to would be wasted. */
const LONGEST_WAIT_MS = 20_000;
const MOST_WAITING = 10_000;

/**
 * Lets new connections in a few at a time. When every node calls at once, those that are in are still heard, and
 * each handshake that begins ends soon. It counts turns and not open handshakes, so slow peers hold up no one.
 */
export class Turnstile {
  private readonly waiting: { socket: Socket; since: number }[] = [];

  constructor(private readonly admit: (socket: Socket) => void) {}

  enter(socket: Socket): void {
    socket.on("error", () => socket.destroy());
    if (this.waiting.length >= MOST_WAITING) socket.destroy();
    else if (this.waiting.push({ socket, since: performance.now() }) === 1) setImmediate(() => this.turn());
  }

  private turn(): void {
    for (const { socket, since } of this.waiting.splice(0, EACH_TURN)) {
      if (performance.now() - since > LONGEST_WAIT_MS) socket.destroy();
      else if (!socket.destroyed) this.admit(socket);
    }
    if (this.waiting.length > 0) setImmediate(() => this.turn());
  }
}
