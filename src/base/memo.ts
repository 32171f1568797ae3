/** Clients repeat a few keys all day. A client that sends many new or long keys only gets cache misses. */
const BOUNDS = { entries: 256, keyLength: 512 };

/** Caches the results of a pure function. Callers share those results and must not modify them. */
export class Memo<Value> {
  private readonly known = new Map<string, Value>();

  get(key: string, compute: () => Value): Value {
    const known = this.known.get(key);
    if (known !== undefined) return known;
    const value = compute();
    if (this.known.size >= BOUNDS.entries) this.known.clear();
    if (key.length <= BOUNDS.keyLength) this.known.set(key, value);
    return value;
  }
}
