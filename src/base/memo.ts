/** Clients repeat a few texts all day. One that makes up new or long ones only loses the gain. */
const BOUNDS = { entries: 256, keyLength: 512 };

/** Remembers the results of a pure function, which its callers must not change. */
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
