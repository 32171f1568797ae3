/**
 * For what comes and goes with each request. A `Set` or `Map` that churns leaves a chain of outgrown tables, which
 * carries their entries, and so whole requests, out of the young generation.
 */
export class Bag<Value> implements Iterable<Value> {
  private readonly entries: { value: Value; at: number }[] = [];

  get size(): number {
    return this.entries.length;
  }

  /** Returns what takes it out again. */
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

  /** Those that it holds now, in no order. */
  [Symbol.iterator](): Iterator<Value> {
    return this.entries.map(({ value }) => value).values();
  }
}
