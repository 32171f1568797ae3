/** Sends the events of one of a hub's views, each as a delta against the object as the hub last got it. */
import { crc32 } from "node:zlib";
import { LRUCache } from "lru-cache";
import type { CloudResponse } from "../cloud/index.js";
import { changeBase, EMPTY, encodeDelta, MESSAGE, message, startOfEvent, uint32 } from "../gateway-api/index.js";
import { codecFor, eventSplitter, keyOf, type WatchEvent } from "../kube/index.js";
import type { Answer } from "./answer.js";
import type { ViewCall } from "./answer-list.js";
import { restoreCopies } from "./restore-copies.js";
import type { SharedBookmarks } from "./shared-bookmarks.js";

export interface WatchCall extends ViewCall {
  node: string;
  /** The version from which it starts. */
  from: number;
  bookmarks: SharedBookmarks;
  signal: AbortSignal;
  /** Lists the view as the same caller, no older than `from`. */
  list(signal: AbortSignal): Promise<CloudResponse>;
  /** Called when the server has ended the watch. It may watch again from `version`, in place of the hub. */
  renew(version: number): Promise<CloudResponse | undefined>;
}

/** After this many changes without a base, the bases are worth a list. */
const RESTORE_AFTER = 3;

/** Every hub gets the same change of a Service within moments. Equal input gives equal output, so it is coded once. */
const recent = new LRUCache<number, { frame: Buffer; base: Buffer; delta: Buffer }>({
  max: 256,
  maxSize: 16 * 1024 * 1024,
  sizeCalculation: ({ frame, base }) => frame.length + base.length + 1,
});

export async function answerWatch(answer: Answer, first: CloudResponse, call: WatchCall): Promise<void> {
  const encoder = new WatchEncoder(call, answer.mayCompress);
  await answer.send([], true);
  for (let response: CloudResponse | undefined = first; response; ) {
    const [split, read] = [eventSplitter(call.encoding), codecFor(call.encoding).watchReader()];
    for await (const chunk of answer.inTurns(response.body))
      await answer.send(split(chunk).flatMap((frame) => read(frame).flatMap((event) => encoder.encode(frame, event))));
    response = encoder.hasFailed ? undefined : await call.renew(encoder.version);
  }
  answer.end(encoder.end());
}

class WatchEncoder {
  version: number;
  hasFailed = false;
  private events = 0;
  private missingBases = 0;
  private lastEvent = EMPTY;
  private readonly number: number;

  constructor(
    private readonly call: WatchCall,
    private readonly mayCompress: boolean,
  ) {
    const { from, view, copies, copy, bookmarks, signal } = call;
    this.version = from;
    this.number = view.watch ?? 0;
    signal.addEventListener("abort", () => {
      bookmarks.withdraw(this.number);
      if (copy?.watch === this) copy.watch = undefined;
    });
    if (!copy) return;
    // If the hub has come further by another way, any of the objects may be outdated.
    copies.keepUpTo(copy, view.version === 0 || from > copy.version ? -1 : from);
    copy.version = from;
    copy.watch = this;
  }

  encode(frame: Buffer, event: WatchEvent): Buffer[] {
    const { bookmarks, copy } = this.call;
    if (event.type === "ERROR") this.hasFailed = true;
    else this.version = event.type === "BOOKMARK" ? event.version : event.item.version;
    if (copy?.watch === this) copy.version = Math.max(copy.version, this.version);
    if (event.type === "BOOKMARK") {
      const isShared = bookmarks.add(this.number, { events: this.events, version: event.version });
      return isShared ? [] : [message(MESSAGE.bookmark, event.version)];
    }
    bookmarks.withdraw(this.number);
    this.events++;
    const held = event.type === "ERROR" ? undefined : this.replace(event);
    const checksum = crc32(frame);
    const base = held ? changeBase(this.lastEvent, held.raw) : this.lastEvent;
    const delta = this.mayCompress ? deltaOf(frame, checksum, base) : encodeDelta(frame, undefined);
    if (this.mayCompress) this.lastEvent = startOfEvent(frame);
    return [
      message(held ? MESSAGE.change : MESSAGE.event, held ? uint32(held.checksum) : EMPTY, uint32(checksum), delta),
    ];
  }

  end(): Buffer[] {
    const { bookmarks, copy } = this.call;
    if (copy?.watch === this) copy.watch = undefined;
    const bookmark = bookmarks.withdraw(this.number);
    return bookmark ? [message(MESSAGE.bookmark, bookmark.version)] : [];
  }

  /** Records the event's object, and returns the one that the hub holds in its place. */
  private replace({
    type,
    item,
  }: Extract<WatchEvent, { item: unknown }>): { raw: Buffer; checksum: number } | undefined {
    const { copies, copy, from, view } = this.call;
    if (copy?.watch !== this) return undefined;
    const held = copy.objects.get(keyOf(item));
    if (type === "MODIFIED" && !held && view.version > 0 && ++this.missingBases === RESTORE_AFTER)
      void restoreCopies(this.call, () => copy.watch === this);
    if (type === "DELETED") copies.delete(copy, keyOf(item));
    else copies.set(copy, item);
    // A watch may start before its view's version. The hub then lacks the objects that these events replace.
    const isOvertaken = held && held.version <= from && item.version <= view.version;
    return type === "ADDED" || isOvertaken ? undefined : held;
  }
}

function deltaOf(frame: Buffer, checksum: number, base: Buffer): Buffer {
  const key = crc32(base, checksum);
  const known = recent.get(key);
  if (known?.frame.equals(frame) && known.base.equals(base)) return known.delta;
  const delta = encodeDelta(frame, base);
  recent.set(key, { frame, base, delta });
  return delta;
}
