import { type Item, keyOf } from "../kube/codec.js";
import type { Changes } from "./view-disk.js";

/** A view's objects in memory. */
export class Objects {
  private inOrder: readonly Item[] | undefined;

  constructor(private readonly byKey = new Map<string, Item>()) {}

  get(key: string): Item | undefined {
    return this.byKey.get(key);
  }

  /** In the API server's order. The array never changes, so it is a snapshot. */
  sorted(): readonly Item[] {
    this.inOrder ??= [...this.byKey.keys()].sort().flatMap((key) => this.byKey.get(key) ?? []);
    return this.inOrder;
  }

  /** What turns these objects into `items`. Bytes are compared, since a Table's cells age at one version. */
  changesTo(items: readonly Item[]): Changes {
    const changes: Changes = new Map();
    const kept = new Set<string>();
    for (const item of items) {
      const key = keyOf(item);
      kept.add(key);
      if (!this.byKey.get(key)?.raw.equals(item.raw)) changes.set(key, item);
    }
    for (const key of this.byKey.keys()) if (!kept.has(key)) changes.set(key, undefined);
    return changes;
  }

  /** The objects as they would be after `changes`. */
  *after(changes: Changes): Generator<Item> {
    for (const [key, item] of this.byKey) if (!changes.has(key)) yield item;
    for (const item of changes.values()) if (item) yield item;
  }

  /** Returns the changes that would undo it. */
  apply(changes: Changes): Changes {
    const undo: Changes = new Map();
    for (const [key, item] of changes) {
      undo.set(key, this.byKey.get(key));
      if (item) this.byKey.set(key, item);
      else this.byKey.delete(key);
      this.inOrder = undefined;
    }
    return undo;
  }
}

/** Node cuts small buffers from shared slabs, and one object that lives long would keep its whole slab alive. */
export function withOwnMemory(item: Item): Item {
  if (item.raw.buffer.byteLength < item.raw.length * 2) return item;
  const raw = Buffer.allocUnsafeSlow(item.raw.length);
  item.raw.copy(raw);
  return { ...item, raw };
}
