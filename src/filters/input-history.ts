import { LRUCache } from "lru-cache";
import type { PersistedValue } from "../storage/index.js";
import type { FilterInputs } from "./filter.js";

/** Far more readers than a node has. One that is evicted is treated as new. */
const MAX_READERS = 1_000;
/** How many sets of inputs are kept for one watch, and on disk. Inputs rarely change. */
export const MAX_INPUTS = 8;
/** Replicas of a client look like one reader. After one has caught up, old inputs stay this long for the others. */
const REPLICA_GRACE_MS = 5 * 60_000;

/**
 * Remembers the inputs with which each reader's objects were filtered. A watch resumes from a resourceVersion, which
 * does not show whether the inputs changed since the reader's list or last watch, or while the hub was down.
 *
 * For example, kube-proxy lists EndpointSlices, a node joins the pool, and then kube-proxy starts its watch. No slice
 * has changed in the cloud, but the watch must resend those that the old and new inputs filter differently.
 */
export class InputHistory {
  /** Each reader's inputs, with the time at which its request ended. */
  private readonly readers = new LRUCache<string, Map<FilterInputs, number>>({ max: MAX_READERS });
  private beforeRestart: FilterInputs[] = [];
  private recent: FilterInputs[] = [];

  constructor(private readonly persisted: PersistedValue<FilterInputs[]>) {}

  async load(): Promise<void> {
    this.beforeRestart = (await this.persisted.read()) ?? [];
  }

  /** Records that objects are being filtered with these inputs. */
  noteUse(inputs: FilterInputs): void {
    if (this.recent.includes(inputs)) return;
    this.recent = [...this.recent, inputs].slice(-MAX_INPUTS);
    // Inputs from before the restart are saved again, because their reader may not return before the next one.
    const latest = new Map([...this.beforeRestart, ...this.recent].reverse().map((it) => [JSON.stringify(it), it]));
    this.persisted.save([...latest.values()].slice(0, MAX_INPUTS).reverse());
  }

  /** Records the inputs that a reader's list or watch had used when it ended. */
  noteEnd(reader: string, held: readonly FilterInputs[]): void {
    const endedWith =
      this.readers.get(reader) ?? new Map(this.beforeRestart.map((inputs) => [inputs, performance.now()]));
    for (const inputs of held) {
      endedWith.delete(inputs);
      endedWith.set(inputs, performance.now());
    }
    this.readers.set(reader, new Map([...endedWith].slice(-2 * MAX_INPUTS)));
  }

  /** The inputs that may have filtered the objects that a resuming reader holds. Empty if none are known. */
  inputsHeldBy(reader: string): FilterInputs[] {
    const endedWith = this.readers.get(reader);
    if (!endedWith?.size) return this.beforeRestart;
    const held = [...endedWith.keys()];
    for (const [inputs, at] of endedWith) if (performance.now() - at > REPLICA_GRACE_MS) endedWith.delete(inputs);
    return held;
  }
}
