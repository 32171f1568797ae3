/** What one node may take of the gateway, over all its connections, so that it cannot hold up the others. */
import type { ServerHttp2Stream } from "node:http2";
import { setImmediate as nextTurn } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { IssuedTokens, REFUSED, SLOTS, type Slot, slotBytes } from "../gateway-api/index.js";
import { Refusal } from "./context.js";

/** Heartbeats have a lane of their own, and pods cannot fill the node's. */
export type LaneName = "heartbeat" | "node" | "caller";

/**
 * For each lane: all its open requests, those of them that are neither watches nor logs and may run at one time, and
 * the answers that the hub does not read. Each of the last two holds up to a megabyte.
 */
export const LANE_LIMITS = { open: 2_000, running: 64, unread: 64 };
/** Streams whose request has not arrived yet. A hub that reconnects may fill a few connections at once. */
const MAX_UNPARSED = 1_000;
/** The requests in memory. The first bytes of each are free, so that a heartbeat always fits. */
const REQUEST_BYTES = { max: 32 * 1024 * 1024, free: 8 * 1024 };
/** A smaller chunk takes too little time to be worth a turn, and a larger one would take over a millisecond. */
const TURN_BYTES = { min: 4096, max: 32 * 1024 };

/** Over all nodes: the requests that got a 429, the answers that are unread now, and those dropped for that. */
export interface LaneTotals {
  throttled: number;
  unread: number;
  dropped: number;
}

export class Lane {
  private open = 0;
  private running = 0;
  private unread = 0;
  private readonly waiting = new Set<() => void>();

  constructor(private readonly totals: LaneTotals) {}

  /** Counts a request until `signal` aborts. Returns false if the lane is full. */
  enter(signal: AbortSignal): boolean {
    signal.throwIfAborted();
    if (this.open >= LANE_LIMITS.open) {
      this.totals.throttled++;
      return false;
    }
    this.open++;
    signal.addEventListener("abort", () => this.open--);
    return true;
  }

  /** Resolves when a request may run. It then counts until `signal` aborts. */
  awaitTurn(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    return new Promise((resolve, reject) => {
      if (this.running < LANE_LIMITS.running) {
        this.running++;
        resolve();
      } else this.waiting.add(resolve);
      signal.addEventListener("abort", () => {
        if (this.waiting.delete(resolve)) return reject(signal.reason);
        const [next] = this.waiting;
        if (next && this.waiting.delete(next)) next();
        else this.running--;
      });
    });
  }

  /** Resolves once the stream can take more. */
  async write(stream: ServerHttp2Stream, messages: Buffer[]): Promise<void> {
    if (stream.destroyed) throw new Error("the hub closed the stream");
    if (messages.length === 0 || stream.write(Buffer.concat(messages))) return;
    // A large write always fills the buffer. If the hub keeps up, that is empty again in the next turn.
    await nextTurn();
    if (!stream.writableNeedDrain) return;
    if (this.unread >= LANE_LIMITS.unread) {
      this.totals.dropped++;
      throw new Error("the hub leaves too many answers unread");
    }
    this.unread++;
    this.totals.unread++;
    await new Promise<void>((resolve) => {
      const done = (): void => {
        stream.off("drain", done).off("close", done);
        resolve();
      };
      stream.on("drain", done).on("close", done);
    });
    this.unread--;
    this.totals.unread--;
  }
}

export class HubShare {
  readonly lanes: Record<LaneName, Lane>;
  /** By connection and number. A hub mostly has one connection, or two. */
  readonly slots = new LRUCache<string, Slot & { identity: string }>({
    maxSize: 2 * SLOTS.bytes,
    sizeCalculation: (slot) => slotBytes(slot) + 1024,
  });
  readonly issued = new IssuedTokens({ max: 128, ttl: 60_000 });
  connections = 0;
  private unparsed = 0;
  private requestBytes = 0;
  private lastTurn: Promise<unknown> = Promise.resolve();

  constructor(totals: LaneTotals) {
    this.lanes = { heartbeat: new Lane(totals), node: new Lane(totals), caller: new Lane(totals) };
  }

  async whileUnparsed<Result>(parse: () => Promise<Result>): Promise<Result> {
    if (this.unparsed >= MAX_UNPARSED) throw new Refusal(REFUSED.tooMany, "the node has too many unfinished requests");
    this.unparsed++;
    return parse().finally(() => this.unparsed--);
  }

  /** Counts a part of a request until `signal` aborts. */
  take(bytes: number, signal: AbortSignal): void {
    signal.throwIfAborted();
    if (bytes <= REQUEST_BYTES.free) return;
    if (this.requestBytes + bytes > REQUEST_BYTES.max)
      throw new Refusal(REFUSED.tooMany, "the node's requests take too much memory");
    this.requestBytes += bytes;
    signal.addEventListener("abort", () => {
      this.requestBytes -= bytes;
    });
  }

  /** Yields a body's chunks. However many answers a node reads, it gets one large chunk in each turn of the loop. */
  async *inTurns(body: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const buffered of body) {
      for (let at = 0; at < buffered.length; at += TURN_BYTES.max) {
        if (buffered.length > TURN_BYTES.min) {
          this.lastTurn = this.lastTurn.then(() => nextTurn());
          await this.lastTurn;
        }
        yield buffered.subarray(at, at + TURN_BYTES.max);
      }
    }
  }
}
