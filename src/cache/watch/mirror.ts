import { failure, keyOf, type RawObject, type Status, type WatchEvent } from "../../kube/index.js";
import type { Changes } from "../persistence/view-disk.js";
import type { Objects } from "../views/objects.js";
import type { MutableView } from "../views/view.js";
import { difference, History, type MirrorEvent } from "./history.js";

export interface Watcher {
  /** Must not block: a slow reader queues or is dropped by its own side. */
  send(events: readonly MirrorEvent[]): void;
  end(status: Status): void;
}

export function expired(version: number): Status {
  return failure(410, `too old resource version: ${version}`);
}

/**
 * A view with its history and its watchers. The view's state may run ahead of the history, since a list moves it
 * at once; the upstream watch follows `position`, so that watchers still get every event in between.
 */
export class Mirror {
  private history: History;
  /** Each watcher, with the version up to which it has everything. */
  private readonly cursors = new Map<Watcher, number>();
  /** While the state is ahead: the version that the history has reached, and the way back to the objects there. */
  private behind: { version: number; undo: Changes } | undefined;
  /** They were given objects from beyond the checkpoint, which the real events would take back in time. */
  private readonly corrected = new Set<Watcher>();
  private expiredUpTo = 0;
  readonly detach: () => void;

  constructor(
    readonly view: MutableView,
    readonly objects: Objects,
  ) {
    this.history = new History(view.record.unchangedSinceVersion, view.record.checkpoint);
    this.detach = view.jumped.add((from, undo) => {
      this.behind ??= { version: from, undo: new Map() };
      for (const [key, item] of undo) this.remember(key, item);
    });
  }

  /** Where the upstream watch must start. */
  get position(): number {
    return this.history.head;
  }

  get watchers(): number {
    return this.cursors.size;
  }

  /** Whether a watch from `version` can be served with no help from the source. */
  remembers(version: number): boolean {
    return version >= this.history.floor;
  }

  /** Says `rewound` when the upstream watch must start again, from an earlier position. */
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

  /** The source is back, so watchers of a corrected list can have a true one. */
  reattached(): void {
    this.end((watcher) => this.corrected.has(watcher));
  }

  /** Ends the watchers that `test` picks, with 410 unless told otherwise. */
  end(test: (watcher: Watcher, cursor: number) => boolean, status?: Status): void {
    for (const [watcher, cursor] of [...this.cursors]) {
      if (!test(watcher, cursor)) continue;
      this.leave(watcher);
      watcher.end(status ?? expired(cursor));
    }
  }

  /** Stores the events, then hands them out. `signal` aborts when the position they follow was given up. */
  async receive(events: readonly WatchEvent[], signal: AbortSignal): Promise<void> {
    const replaced = await this.view.advance(events);
    if (signal.aborted || this.view.isDropped) {
      // The state has moved all the same, and the way back must know.
      for (const [event, before] of replaced) if ("item" in event) this.remember(keyOf(event.item), before);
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
      if (this.behind) this.behind.version = Math.max(this.behind.version, version);
      this.history.add(entry);
      fresh.push(entry);
    }
    const { head } = this.history;
    if (head >= this.view.record.checkpoint) this.behind = undefined;
    for (const [watcher, cursor] of this.cursors) {
      const isNews = (event: MirrorEvent): boolean =>
        event.version > cursor || (event.type === "BOOKMARK" && event.version === cursor);
      this.cursors.set(watcher, Math.max(cursor, head));
      watcher.send(fresh.every(isNews) ? fresh : fresh.filter(isNews));
    }
  }

  /** The source has no history from `position`. `relist` brings the view up to date. */
  async bridgeGap(relist: () => Promise<unknown>): Promise<void> {
    const lost = this.position;
    this.expiredUpTo = Math.max(this.expiredUpTo, lost);
    const known = this.behind?.version ?? this.view.record.checkpoint;
    if (lost < known) {
      // A rewind went too far back. Those who asked for it must list again, and the rest carry on.
      this.end((_, cursor) => cursor <= lost);
      const next = [...this.cursors.values()].reduce((a, b) => Math.min(a, b), known);
      this.history = new History(next, next);
      return;
    }
    if (!this.behind) await relist();
    // Another list may move the view while this is written.
    while (this.view.isKnown && this.view.record.historyStartVersion < this.view.record.checkpoint)
      await this.view.amend({ historyStartVersion: this.view.record.checkpoint });
    if (!this.behind || this.view.isDropped) return;
    const { checkpoint, representation } = this.view.record;
    const { version: from, undo } = this.behind;
    const bridge: MirrorEvent[] = difference(from, undo, this.objects, representation);
    bridge.push({ type: "BOOKMARK", version: checkpoint });
    this.behind = undefined;
    this.history = new History(checkpoint, checkpoint);
    this.end((_, cursor) => cursor !== from && cursor < checkpoint);
    for (const [watcher, cursor] of this.cursors) {
      if (cursor !== from) continue;
      this.cursors.set(watcher, checkpoint);
      watcher.send(bridge);
    }
  }

  private remember(key: string, before: RawObject | undefined): void {
    if (this.behind && !this.behind.undo.has(key)) this.behind.undo.set(key, before);
  }

  /** Follows an event that a list had overtaken, and returns the object before it. */
  private catchUp(item: RawObject, deleted: boolean): RawObject | undefined | "unknown" {
    if (!this.behind || item.version <= this.behind.version) return "unknown";
    const key = keyOf(item);
    const previous = this.behind.undo.has(key) ? this.behind.undo.get(key) : this.objects.get(key);
    this.behind.undo.set(key, deleted ? undefined : item);
    return previous;
  }
}
