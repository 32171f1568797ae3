/**
 * A mirror serves many client watches from one view and one upstream watch, which reflector.ts runs.
 *
 * It tracks three resourceVersions:
 * - The view's checkpoint is the version of the stored objects. A list moves it at once, without any events.
 * - `position` is the last version in the event history. The upstream watch always resumes from here, so watchers
 *   still get the events that a list skipped.
 * - A watcher's cursor is the version up to which it has every event.
 *
 * Invariants:
 * 1. An event is stored in the view before any watcher receives it.
 * 2. A watcher never has a silent gap. It receives every event after its cursor once and in order, or their net
 *    effect if the server has lost them. Otherwise it is ended with 410.
 * 3. While a list has put the view ahead of the history, `overtaken.undo` restores the objects at `overtaken.version`.
 *
 * Example: the view holds pods A and B at version 10, and kubelet watches from 10. The link drops. Kubelet's watch
 * stays open and silent. In the cloud, B is deleted (11) and C is created (12). When the link returns, the reflector
 * watches from `position`, which is 10.
 * - If the server still has those events, `receive` stores them, and kubelet gets DELETED B and ADDED C.
 * - If the server has compacted them, it answers 410, and `bridgeGap` lists again. The view jumps to A and C at 20,
 *   and `undo` records that B existed and C did not. From that difference kubelet gets DELETED B, ADDED C and a
 *   BOOKMARK at 20. A watcher with a cursor between 10 and 20 gets 410, because the difference does not apply to it.
 */
import { failure, keyOf, type RawObject, type Status, type WatchEvent } from "../../kube/index.js";
import type { Changes, Objects } from "../views/objects.js";
import type { MutableView } from "../views/view.js";
import { difference, History, type MirrorEvent } from "./history.js";

export interface Watcher {
  /** It must not block. The watcher itself queues events for a slow client, or drops that client. */
  send(events: readonly MirrorEvent[]): void;
  end(status: Status): void;
}

export function expired(version: number): Status {
  return failure(410, `too old resource version: ${version}`);
}

export class Mirror {
  private history: History;
  /** Each watcher's cursor. */
  private readonly cursors = new Map<Watcher, number>();
  /** Set while the view is ahead of the history. Applying `undo` to the view gives the objects at `version`. */
  private overtaken: { version: number; undo: Changes } | undefined;
  /**
   * Watchers whose list had newer objects overlaid (see monotonic-reads.ts). Real events would take them back in time.
   */
  private readonly corrected = new Set<Watcher>();
  private expiredUpTo = 0;
  readonly detach: () => void;

  constructor(
    readonly view: MutableView,
    readonly objects: Objects,
  ) {
    this.history = new History(view.record.unchangedSinceVersion, view.record.checkpoint);
    this.detach = view.jumped.add((from, undo) => {
      this.overtaken ??= { version: from, undo: new Map() };
      for (const [key, item] of undo) this.addToUndo(key, item);
    });
  }

  /** Where the upstream watch must start. */
  get position(): number {
    return this.history.head;
  }

  get watchers(): number {
    return this.cursors.size;
  }

  /** Whether a watch from `version` can be served from the history alone. */
  remembers(version: number): boolean {
    return version >= this.history.floor;
  }

  /** Adds a watcher. On `rewound`, the caller must restart the upstream watch, because `position` has moved back. */
  join(watcher: Watcher, from: number, sourceIsUp: boolean, corrected = false): "joined" | "rewound" | "expired" {
    const { historyStartVersion, correctedVersion } = this.view.record;
    const rewind = !this.remembers(from);
    if (rewind && (!sourceIsUp || from < historyStartVersion || from <= this.expiredUpTo)) return "expired";
    if (corrected || from <= correctedVersion) {
      if (sourceIsUp) return "expired";
      this.corrected.add(watcher);
    } else if (rewind) this.history = new History(from, from);
    else watcher.send(this.history.since(from));
    this.cursors.set(watcher, Math.max(from, this.history.head));
    return rewind ? "rewound" : "joined";
  }

  leave(watcher: Watcher): void {
    this.cursors.delete(watcher);
    this.corrected.delete(watcher);
  }

  /** Call it when the source is back. It ends the watchers of a corrected list, so that they list again. */
  sourceResumed(): void {
    this.end((watcher) => this.corrected.has(watcher));
  }

  /** Ends the watchers that `test` selects, with 410 unless `status` is given. */
  end(test: (watcher: Watcher, cursor: number) => boolean, status?: Status): void {
    for (const [watcher, cursor] of [...this.cursors]) {
      if (!test(watcher, cursor)) continue;
      this.leave(watcher);
      watcher.end(status ?? expired(cursor));
    }
  }

  /** Stores the events, then sends them to the watchers. `signal` aborts if their upstream watch was abandoned. */
  async receive(events: readonly WatchEvent[], signal: AbortSignal): Promise<void> {
    const replaced = await this.view.advance(events);
    if (signal.aborted || this.view.isDropped) {
      // The events have changed the view anyway, so `undo` must include them.
      for (const [event, before] of replaced) if ("item" in event) this.addToUndo(keyOf(event.item), before);
      return;
    }
    const fresh: MirrorEvent[] = [];
    for (const event of events) {
      if (event.type === "ERROR") continue;
      const version = event.type === "BOOKMARK" ? event.version : event.item.version;
      if (version < this.history.head || (version === this.history.head && event.type !== "BOOKMARK")) continue;
      let entry: MirrorEvent = { type: "BOOKMARK", version };
      if (event.type !== "BOOKMARK") {
        const previous = replaced.has(event) ? replaced.get(event) : this.catchUp(event.item, event.type === "DELETED");
        entry = { type: event.type, item: event.item, version, previous };
      }
      if (this.overtaken) this.overtaken.version = Math.max(this.overtaken.version, version);
      this.history.add(entry);
      fresh.push(entry);
    }
    const { head } = this.history;
    if (head >= this.view.record.checkpoint) this.overtaken = undefined;
    for (const [watcher, cursor] of this.cursors) {
      const isUnseen = (event: MirrorEvent): boolean =>
        event.version > cursor || (event.type === "BOOKMARK" && event.version === cursor);
      this.cursors.set(watcher, Math.max(cursor, head));
      watcher.send(fresh.every(isUnseen) ? fresh : fresh.filter(isUnseen));
    }
  }

  /** Recovers when the source has no events from `position`. `relist` brings the view up to date. */
  async bridgeGap(relist: () => Promise<unknown>): Promise<void> {
    const lost = this.position;
    this.expiredUpTo = Math.max(this.expiredUpTo, lost);
    const known = this.overtaken?.version ?? this.view.record.checkpoint;
    if (lost < known) {
      // A rewind went too far back. The watchers that needed it must list again, and the rest continue.
      this.end((_, cursor) => cursor <= lost);
      const next = [...this.cursors.values()].reduce((a, b) => Math.min(a, b), known);
      this.history = new History(next, next);
      return;
    }
    if (!this.overtaken) await relist();
    // Another list may move the view while this is written.
    while (this.view.isKnown && this.view.record.historyStartVersion < this.view.record.checkpoint)
      await this.view.amend({ historyStartVersion: this.view.record.checkpoint });
    if (!this.overtaken || this.view.isDropped) return;
    const { checkpoint, representation } = this.view.record;
    const { version: from, undo } = this.overtaken;
    const bridge: MirrorEvent[] = difference(from, undo, this.objects, representation);
    bridge.push({ type: "BOOKMARK", version: checkpoint });
    this.overtaken = undefined;
    this.history = new History(checkpoint, checkpoint);
    this.end((_, cursor) => cursor !== from && cursor < checkpoint);
    for (const [watcher, cursor] of this.cursors) {
      if (cursor !== from) continue;
      this.cursors.set(watcher, checkpoint);
      watcher.send(bridge);
    }
  }

  private addToUndo(key: string, before: RawObject | undefined): void {
    if (this.overtaken && !this.overtaken.undo.has(key)) this.overtaken.undo.set(key, before);
  }

  /** Applies to `undo` an event that a list had already overtaken, and returns the object before that event. */
  private catchUp(item: RawObject, deleted: boolean): RawObject | undefined | "unknown" {
    if (!this.overtaken || item.version <= this.overtaken.version) return "unknown";
    const key = keyOf(item);
    const previous = this.overtaken.undo.has(key) ? this.overtaken.undo.get(key) : this.objects.get(key);
    this.overtaken.undo.set(key, deleted ? undefined : item);
    return previous;
  }
}
