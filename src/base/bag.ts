/**
 * An unordered collection for values that are added and removed with each request. A busy `Set` or `Map` leaves a chain
 * of old hash tables behind, which promotes their entries, and so whole requests, to V8's old generation.
 */
export class Bag<Value> implements Iterable<Value> {
  private readonly entries: { value: Value; at: number }[] = [];

  get size(): number {
    return this.entries.length;
  }

  /** Returns a function that removes the value. */
  add(value: Value): () => void {
    const { entries } = this;
    const entry = { value, at: entries.length };
    entries.push(entry);
    return () => {
      const last = entries[entry.at] === entry ? entries.pop() : undefined;
      if (!last || last === entry) return;
      last.at = entry.at;
      entries[last.at] = last;
    };
  }

  /** Iterates over a snapshot, so values may be removed meanwhile. */
  [Symbol.iterator](): Iterator<Value> {
    return this.entries.map(({ value }) => value).values();
  }
}
