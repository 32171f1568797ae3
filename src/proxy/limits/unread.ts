import type { ServerResponse } from "node:http";
import { LIMITS, limitHit } from "./limits.js";
import type { Party } from "./quota.js";

/** An answer is unread when nothing of it was taken from one sweep to the next. */
export const SWEEP_MS = 2_000;
/** A minute, which is what the API server gives any request that is not a stream. */
const MOST_UNREAD_SWEEPS = 30;

interface Open {
  party: Party;
  isStream: boolean;
  written: number;
  unreadSweeps: number;
}

/** Closes answers that lie in the hub's buffers because their client takes nothing. */
export class UnreadAnswers {
  private readonly open = new Map<ServerResponse, Open>();

  add(response: ServerResponse, party: Party, isStream: boolean): void {
    this.open.set(response, { party, isStream, written: -1, unreadSweeps: 0 });
  }

  delete(response: ServerResponse): void {
    this.open.delete(response);
  }

  sweep(): void {
    const counts = new Map<Party, number>();
    for (const [response, open] of this.open) {
      const written = response.writableLength > 0 ? (response.socket?.bytesWritten ?? -1) : -1;
      open.unreadSweeps = written >= 0 && written === open.written ? open.unreadSweeps + 1 : 0;
      open.written = written;
      if (open.unreadSweeps === 0) continue;
      const count = (counts.get(open.party) ?? 0) + 1;
      counts.set(open.party, count);
      if (count <= LIMITS.unread && (open.isStream || open.unreadSweeps < MOST_UNREAD_SWEEPS)) continue;
      limitHit.emit("unread");
      response.destroy();
    }
  }
}
