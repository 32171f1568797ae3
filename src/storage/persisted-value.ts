import { Emitter, sleep } from "../base/index.js";
import type { RecordTable } from "./record-table.js";

/** One JSON value that survives a restart. The version of its layout is part of the table's name. */
export class PersistedValue<Value> {
  private readonly changed = new Emitter();
  private unsaved: Value | undefined;

  constructor(
    private readonly table: Pick<RecordTable, "get" | "put">,
    private readonly key: string,
    private readonly betweenWritesMs = 0,
  ) {}

  async read(): Promise<Value | undefined> {
    const stored = await this.table.get(this.key);
    return stored && JSON.parse(stored.value.toString());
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
        await this.table.put(this.key, Buffer.from(JSON.stringify(value)));
        if (this.betweenWritesMs > 0) await sleep(this.betweenWritesMs, signal);
      }
    }
  }
}
