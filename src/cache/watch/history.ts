import { type Change, codecFor, keyOf, type RawObject, type Representation } from "../../kube/index.js";
import type { Changes, Objects } from "../views/objects.js";

export interface ChangeEvent {
  type: Change;
  item: RawObject;
  version: number;
  /** The object before the event. A watcher with a narrower selector needs it to see objects enter and leave. */
  previous: RawObject | undefined | "unknown";
}

export type MirrorEvent = ChangeEvent | { type: "BOOKMARK"; version: number };

/** This covers a client that reconnects. An older resourceVersion is served by rewinding the upstream watch. */
const MAX_HISTORY = { events: 1000, bytes: 2 * 1024 * 1024 };

/** A bounded window of a view's events. It has every event after `floor`, up to and including `head`. */
export class History {
  private readonly events = new Set<ChangeEvent>();
  private bytes = 0;

  constructor(
    public floor: number,
    public head: number,
  ) {}

  add(event: MirrorEvent): void {
    this.head = event.version;
    if (event.type === "BOOKMARK") return;
    this.events.add(event);
    this.bytes += event.item.raw.length;
    for (const oldest of this.events) {
      if (this.events.size <= MAX_HISTORY.events && this.bytes <= MAX_HISTORY.bytes) break;
      this.events.delete(oldest);
      this.bytes -= oldest.item.raw.length;
      this.floor = oldest.version;
    }
  }

  since(version: number): ChangeEvent[] {
    return [...this.events].filter((event) => event.version > version);
  }
}

/**
 * Synthesizes the events that take a watcher from the objects at `from` to the current ones, when the real events are
 * lost. Deletions come first and carry `from`, so that a client which resumes halfway cannot skip any.
 */
export function difference(
  from: number,
  undo: Changes,
  objects: Objects,
  representation: Representation,
): ChangeEvent[] {
  const deletions: ChangeEvent[] = [];
  const changes: ChangeEvent[] = [];
  for (const [key, before] of undo) {
    const now = objects.get(key);
    const same = before && now && before.uid === now.uid ? before : undefined;
    if (before && !same) {
      const item = codecFor(representation).withVersion({ ...before, version: from }, String(from));
      deletions.push({ type: "DELETED", item, version: from, previous: before });
    }
    if (now && same?.version !== now.version) {
      changes.push({ type: same ? "MODIFIED" : "ADDED", item: now, version: now.version, previous: same });
    }
  }
  deletions.sort((a, b) => (keyOf(a.item) < keyOf(b.item) ? -1 : 1));
  return deletions.concat(changes.sort((a, b) => a.version - b.version));
}
