/** What a drill keeps on disk, so that it goes on through a restart and still cleans up after itself. */
import type { CacheStorage } from "../cache/index.js";
import type { RecordTable } from "../storage/index.js";
import type { Baseline } from "./baseline.js";
import type { DrillReport } from "./contract.js";

export interface DrillState {
  /** Of the running drill, or else of the last one. */
  report?: DrillReport | undefined;
  /** Set for as long as the Node may have the drill's annotation or cordon. */
  heldNodeUid?: string | undefined;
}

/** The baseline has the statuses of all pods of the largest node. */
const TABLE_BOUNDS = { entries: 2, bytes: 16 * 1024 * 1024 };

export class DrillStore {
  state: DrillState = {};
  private readonly table: RecordTable;

  constructor(storage: CacheStorage) {
    this.table = storage.table("drill-v1", "essential", TABLE_BOUNDS, false);
  }

  async load(): Promise<void> {
    this.state = (await this.read<DrillState>("state")) ?? {};
  }

  /** Resolves to whether it is on disk. */
  update(changes: DrillState): Promise<boolean> {
    this.state = { ...this.state, ...changes };
    return this.table.put("state", Buffer.from(JSON.stringify(this.state)));
  }

  readBaseline(): Promise<Baseline | undefined> {
    return this.read("baseline");
  }

  /** Resolves to whether it is on disk. */
  saveBaseline(baseline: Baseline): Promise<boolean> {
    return this.table.put("baseline", Buffer.from(JSON.stringify(baseline)));
  }

  deleteBaseline(): Promise<void> {
    return this.table.delete("baseline");
  }

  private async read<Value>(key: string): Promise<Value | undefined> {
    const stored = await this.table.get(key);
    return stored && JSON.parse(stored.value.toString());
  }
}
