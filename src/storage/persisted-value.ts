import { Listeners, pause } from "../base/index.js";
import type { Shelf } from "./record-table.js";

/** One JSON value that outlasts a restart. Its layout's version is in the shelf's name. */
export class Kept<Value> {
  private readonly changed = new Listeners();
  private unsaved: Value | undefined;

  constructor(
    private readonly shelf: Pick<Shelf, "get" | "put">,
    private readonly key: string,
    private readonly betweenWritesMs = 0,
  ) {}

  async read(): Promise<Value | undefined> {
    const shelved = await this.shelf.get(this.key);
    return shelved && JSON.parse(shelved.value.toString());
  }

  /** Of the values that come during one write, only the last is written. */
  save(value: Value): void {
    this.unsaved = value;
    this.changed.emit();
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted || this.unsaved !== undefined) {
      const value = this.unsaved;
      this.unsaved = undefined;
      if (value === undefined) await this.changed.next(signal);
      else {
        await this.shelf.put(this.key, Buffer.from(JSON.stringify(value)));
        if (this.betweenWritesMs > 0) await pause(this.betweenWritesMs, signal);
      }
    }
  }
}
