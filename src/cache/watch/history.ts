import { type Change, codecFor, keyOf, type RawObject, type Representation } from "../../kube/index.js";
import type { Changes } from "../persistence/view-disk.js";
import type { Objects } from "../views/objects.js";

export interface ChangeEvent {
  type: Change;
  item: RawObject;
  version: number;
  /** The object before the event, for watchers that see only part of the view. */
  previous: RawObject | undefined | "unknown";
}

export type MirrorEvent = ChangeEvent | { type: "BOOKMARK"; version: number };

/** Enough for a client that reconnects. One from further back is served by rewinding the upstream watch. */
const WINDOW = { events: 1000, bytes: 2 * 1024 * 1024 };

/** Every event after `floor`, up to `head`. */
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
      if (this.events.size <= WINDOW.events && this.bytes <= WINDOW.bytes) break;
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
 * The events that take a watcher from the objects at `from` to the present ones, when the real ones are lost.
 * Deletions come first and carry `from`, so that a client which resumes half-way cannot skip any.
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
