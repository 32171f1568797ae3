import { Cancellation } from "../base/index.js";
import type { CloudResponse } from "../cloud/index.js";
import { IssuedTokens, MESSAGE, MessageReader } from "../gateway-api/index.js";
import { WireError } from "../kube/index.js";
import { Slots } from "./slots.js";
import type { WatchDecoder } from "./watch-decoder.js";

/** A connection has at most 250 watches, and a bookmark takes a few bytes. */
const MAX_BOOKMARKS_BYTES = 64 * 1024;

/** What the hub and one replica of the gateway know of each other. It lasts as long as their connection. */
export class ConnectionState {
  readonly slots = new Slots();
  readonly issued = new IssuedTokens({ max: 64, ttl: 20_000 });
  private readonly watches = new Map<number, WatchDecoder>();
  private watchCount = 0;
  private bookmarks: Cancellation | undefined;

  constructor(private readonly openBookmarks: (signal: AbortSignal) => Promise<CloudResponse>) {}

  /** A number is never used again, so that a late bookmark cannot reach another watch. */
  nextWatchNumber(): number {
    return ++this.watchCount;
  }

  /** Gives a watch its shared bookmarks, until the returned function is called. */
  addWatch(number: number, watch: WatchDecoder): () => void {
    this.watches.set(number, watch);
    if (!this.bookmarks) void this.readBookmarks(new Cancellation());
    return () => {
      this.watches.delete(number);
      // The stream would keep an unused connection open.
      if (this.watches.size === 0) this.bookmarks?.abort();
    };
  }

  /** If this fails, the gateway sends each watch's bookmarks in that watch, and the next watch tries again. */
  private async readBookmarks(signal: Cancellation): Promise<void> {
    this.bookmarks = signal;
    signal.addEventListener("abort", () => {
      this.bookmarks = undefined;
    });
    try {
      const reader = new MessageReader((await this.openBookmarks(signal)).body, (length) => {
        if (length > MAX_BOOKMARKS_BYTES) throw new WireError("the bookmarks are too long");
      });
      for (;;) {
        const { type, fields } = await reader.read();
        for (let version = 0; type === MESSAGE.bookmark && !fields.isAtEnd; ) {
          const [watch, events] = [fields.number(), fields.number()];
          version += fields.number();
          this.watches.get(watch)?.onBookmark(events, version);
        }
      }
    } catch {
      signal.abort();
    }
  }
}
