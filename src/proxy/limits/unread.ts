import type { ServerResponse } from "node:http";
import type { Writable } from "node:stream";
import { Bag } from "../../base/index.js";
import { isUpgrade } from "../server/upgrade.js";
import { LIMITS, limitHit } from "./limits.js";
import { bytesFor, NODE_PROGRAMS, Quota, type QuotaKey } from "./quota.js";

/** A response is unread if the client read none of it between two sweeps. */
export const SWEEP_MS = 2_000;
/** This makes a minute, which is the API server's timeout for any request that is not a stream. */
const MAX_UNREAD_SWEEPS = 30;
/** Over TLS, queued bytes are held twice: plain and encrypted. */
const COPIES = 2;
/** What is buffered behind a response that is piped from the cloud: an HTTP/2 window, and the streams in between. */
const PIPED_BYTES = 640 * 1024;
/** The share of the limit that is reserved for responses in progress. */
const HEADROOM = 1 / 4;

interface OpenResponse {
  response: ServerResponse;
  quotaKey: QuotaKey;
  isStream: boolean;
  written: number;
  unreadSweeps: number;
  /** The bytes that count against the quota while the client is behind. */
  bytes: number;
  isPiped: boolean;
  isClosed: boolean;
}

/** Closes responses that fill the hub's buffers because their client reads too slowly. */
export class UnreadResponses {
  private readonly open = new Bag<OpenResponse>();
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
      isClosed: false,
    };
    const remove = this.open.add(open);
    if (quotaKey !== NODE_PROGRAMS) this.meterWrites(open);
    return () => {
      this.waiting.release(quotaKey, open.bytes);
      open.isClosed = true;
      remove();
    };
  }

  /** Throws a 429 near the limit. That is cheaper than closing a response halfway, and tells the client why. */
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

  /**
   * Counts bytes at each write. A sweep would be too late: a thousand responses can fill their buffers in one turn of
   * the event loop.
   */
  private meterWrites(open: OpenResponse): void {
    const { req } = open.response;
    // After a 101 the bytes go straight to the socket.
    const response: Writable = isUpgrade(req) ? req.socket : open.response;
    const fits = (chunk: unknown): boolean => {
      const queued = response.writableLength + (Buffer.isBuffer(chunk) ? chunk.length : 0);
      if (queued < response.writableHighWaterMark || open.isClosed) return true;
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
      if (!open.isClosed) this.waiting.release(open.quotaKey, open.bytes);
      open.bytes = 0;
    });
  }
}
