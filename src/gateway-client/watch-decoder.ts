/** Rebuilds the events of a view's watch, and verifies each by its checksum. */
import { crc32 } from "node:zlib";
import { PARTIAL_EVENT, withOwnMemory } from "../cache/index.js";
import {
  applyDelta,
  changeBase,
  EMPTY,
  MESSAGE,
  type Message,
  type MessageReader,
  startOfEvent,
  WrongBase,
} from "../gateway-api/index.js";
import {
  codecFor,
  type Encoding,
  keyOf,
  MAX_OBJECT_BYTES,
  type RawObject,
  type WatchEvent,
  WireError,
} from "../kube/index.js";

/** A few bytes of deltas can stand for many large objects, so a batch ends at this size. */
const BATCH_BYTES = 256 * 1024;

export class WatchDecoder {
  /** The bytes of the events so far. */
  plainBytes = 0;
  /** The view's objects as this watch has left them, by checksum. The view itself may be ahead or behind. */
  private readonly bases = new Map<number, RawObject>();
  /** The checksums of the objects that events have brought, by key. */
  private readonly changed = new Map<string, number>();
  private readonly read: (chunk: Buffer) => WatchEvent[];
  private readonly keepsBases: boolean;
  private lastEvent = EMPTY;
  private events = 0;
  private lastBookmark = 0;
  private shared: { events: number; version: number } | undefined;

  /** `start` has the view's objects when the watch was sent, and is undefined if they may not be bases. */
  constructor(
    private readonly reader: MessageReader,
    encoding: Encoding,
    start: readonly RawObject[] | undefined,
  ) {
    this.keepsBases = start !== undefined;
    this.read = codecFor(encoding).watchReader();
    for (const item of start ?? []) this.bases.set(idOf(item), item);
  }

  /** A bookmark from the shared stream. It may have passed events that are still on their way. */
  onBookmark(events: number, version: number): void {
    this.shared = { events, version };
    this.reader.wake();
  }

  /** Throws `WrongBase` after it has yielded the events before the fault. */
  async *batches(): AsyncGenerator<WatchEvent[]> {
    for (;;) {
      const [batch, limit]: [WatchEvent[], number] = [[], this.plainBytes + BATCH_BYTES];
      let next: Message | undefined;
      try {
        for (next = this.reader.take(); next && next.type !== MESSAGE.end; next = this.reader.take()) {
          batch.push(this.decode(next));
          if (this.plainBytes > limit) break;
        }
      } catch (error) {
        if (batch.length > 0) yield batch;
        throw error;
      }
      if (this.shared && this.shared.events <= this.events) {
        const { events, version } = this.shared;
        if (events === this.events && version > this.lastBookmark) batch.push({ type: "BOOKMARK", version });
        this.shared = undefined;
      }
      if (batch.length > 0) yield batch;
      if (next?.type === MESSAGE.end) return;
      if (batch.length > 0) continue;
      if (this.reader.isWithinMessage) yield PARTIAL_EVENT;
      await this.reader.more();
    }
  }

  private decode({ type, fields }: Message): WatchEvent {
    if (type === MESSAGE.bookmark) {
      this.lastBookmark = fields.number();
      return { type: "BOOKMARK", version: this.lastBookmark };
    }
    if (type !== MESSAGE.event && type !== MESSAGE.change) throw new WireError("a watch has a message of another type");
    const baseId = type === MESSAGE.change ? fields.uint32() | 0 : undefined;
    const base = baseId === undefined ? undefined : this.bases.get(baseId);
    if (baseId !== undefined && !base) throw new WrongBase("the view lacks the object that an event changes");
    const checksum = fields.uint32();
    const frame = applyDelta(
      fields.rest(),
      base ? changeBase(this.lastEvent, base.raw) : this.lastEvent,
      MAX_OBJECT_BYTES,
    );
    if (crc32(frame) !== checksum) throw new WrongBase("an event fails its checksum");
    const [event] = this.read(frame);
    if (!event) throw new WireError("a message holds no event");
    this.events++;
    this.plainBytes += frame.length;
    if (!this.keepsBases) return event;
    this.lastEvent = startOfEvent(frame);
    if (!("item" in event)) return event;
    const key = keyOf(event.item);
    const replaced = baseId ?? this.changed.get(key);
    if (replaced !== undefined) this.bases.delete(replaced);
    this.changed.delete(key);
    if (event.type === "DELETED") return event;
    // The view then keeps this same object, so a base takes no memory of its own.
    event.item = withOwnMemory(event.item);
    const id = idOf(event.item);
    this.bases.set(id, event.item);
    this.changed.set(key, id);
    return event;
  }
}

/** V8 keeps a signed 32-bit key without allocating it. */
function idOf({ raw }: RawObject): number {
  return crc32(raw) | 0;
}
