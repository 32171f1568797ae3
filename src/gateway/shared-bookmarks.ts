import type { ServerHttp2Stream } from "node:http2";
import { MESSAGE, message, pack } from "../gateway-api/index.js";

/** The API server sends each watch a bookmark once a minute. They matter only after an outage, so they can wait. */
const DELAY_MS = 20_000;

export interface Bookmark {
  /** How many events the watch had sent before it. The hub may not apply it sooner. */
  events: number;
  version: number;
}

/** Collects the bookmarks of one connection's watches, and sends them in one message. */
export class SharedBookmarks {
  /** The hub opens this stream. Without it, each watch sends its own bookmarks. */
  stream: ServerHttp2Stream | undefined;
  private readonly waiting = new Map<number, Bookmark>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly delayMs = DELAY_MS) {}

  /** Returns false if the watch must send it itself. */
  add(watch: number, bookmark: Bookmark): boolean {
    if (!this.stream?.writable || this.stream.writableNeedDrain) return false;
    this.waiting.set(watch, bookmark);
    this.timer ??= setTimeout(() => this.send(), this.delayMs).unref();
    return true;
  }

  /** Takes back a watch's unsent bookmark, which an event has outdated or which the watch's end must carry. */
  withdraw(watch: number): Bookmark | undefined {
    const bookmark = this.waiting.get(watch);
    this.waiting.delete(watch);
    return bookmark;
  }

  private send(): void {
    const sorted = [...this.waiting].sort(([, a], [, b]) => a.version - b.version);
    const entries = sorted.map(([watch, { events, version }], index) =>
      pack(watch, events, version - (sorted[index - 1]?.[1].version ?? 0)),
    );
    this.waiting.clear();
    this.timer = undefined;
    if (entries.length > 0 && this.stream?.writable)
      this.stream.write(message(MESSAGE.bookmark, Buffer.concat(entries)));
  }
}
