import type { ServerResponse } from "node:http";
import type { Writable } from "node:stream";
import { Bag } from "../../base/index.js";
import { isUpgrade } from "../server/upgrade.js";
import { LIMITS, limitHit } from "./limits.js";
import { bytesFor, NODE_PROGRAMS, Quota, type QuotaKey } from "./quota.js";

/** An answer is unread when nothing of it was taken from one sweep to the next. */
export const SWEEP_MS = 2_000;
/** A minute, which is what the API server gives any request that is not a stream. */
const MAX_UNREAD_SWEEPS = 30;
/** Over TLS what waits is held twice, plain and encrypted. */
const COPIES = 2;
/** What piles up behind an answer that is piped from the cloud: an HTTP/2 window, and the buffers between. */
const PIPED_BYTES = 640 * 1024;
/** The share of the limit that is left to answers under way. */
const HEADROOM = 1 / 4;

interface Open {
  response: ServerResponse;
  quotaKey: QuotaKey;
  isStream: boolean;
  written: number;
  unreadSweeps: number;
  /** Counted against its party while its client is behind. */
  bytes: number;
  isPiped: boolean;
  isOver: boolean;
}

/** Closes answers that lie in the hub's buffers because their client takes too little. */
export class UnreadAnswers {
  private readonly open = new Bag<Open>();
  private readonly waiting: Quota;

  constructor(private readonly callerBytes: number) {
    this.waiting = new Quota("unread", bytesFor(callerBytes), { unit: "bytes of unread answers", hint: "read them" });
  }

  /** Returns what to call when the response has closed. */
  add(response: ServerResponse, quotaKey: QuotaKey, isStream: boolean): () => void {
    const open = {
      response,
      quotaKey,
      isStream,
      written: -1,
      unreadSweeps: 0,
      bytes: 0,
      isPiped: false,
      isOver: false,
    };
    const leave = this.open.add(open);
    if (quotaKey !== NODE_PROGRAMS) this.weighWrites(open);
    return () => {
      this.waiting.giveBack(quotaKey, open.bytes);
      open.isOver = true;
      leave();
    };
  }

  /** Throws a 429 near the limit, which is cheaper than an answer that is begun and closed, and says why. */
  checkRoom(quotaKey: QuotaKey): void {
    this.waiting.checkRoom(quotaKey, this.callerBytes * HEADROOM);
  }

  sweep(): void {
    const counts = new Map<QuotaKey, number>();
    for (const open of this.open) {
      const { response } = open;
      const written = response.writableLength > 0 ? (response.socket?.bytesWritten ?? -1) : -1;
      open.unreadSweeps = written >= 0 && written === open.written ? open.unreadSweeps + 1 : 0;
      open.written = written;
      if (open.unreadSweeps === 0) continue;
      const count = (counts.get(open.quotaKey) ?? 0) + 1;
      counts.set(open.quotaKey, count);
      if (count <= LIMITS.unread && (open.isStream || open.unreadSweeps < MAX_UNREAD_SWEEPS)) continue;
      limitHit.emit("unread");
      response.destroy();
    }
  }

  /** A sweep would come too late: a thousand answers can fill their buffers in one turn of the event loop. */
  private weighWrites(open: Open): void {
    const { req } = open.response;
    // After a 101 the bytes go straight to the socket.
    const response: Writable = isUpgrade(req) ? req.socket : open.response;
    const fits = (chunk: unknown): boolean => {
      const queued = response.writableLength + (Buffer.isBuffer(chunk) ? chunk.length : 0);
      if (queued < response.writableHighWaterMark || open.isOver) return true;
      const more = queued * COPIES + (open.isPiped ? PIPED_BYTES : 0) - open.bytes;
      if (more <= 0) return true;
      if (!this.waiting.tryTake(open.quotaKey, more)) return false;
      open.bytes += more;
      return true;
    };
    for (const method of ["write", "end"] as const) {
      const send = response[method] as (...args: unknown[]) => never;
      response[method] = (...args: unknown[]) => {
        if (!response.destroyed && !fits(args[0])) response.destroy();
        return send.apply(response, args);
      };
    }
    response.on("pipe", () => {
      open.isPiped = true;
    });
    response.on("drain", () => {
      if (!open.isOver) this.waiting.giveBack(open.quotaKey, open.bytes);
      open.bytes = 0;
    });
  }
}
