import { LRUCache } from "lru-cache";
import type { PersistedValue } from "../storage/index.js";
import type { Facts } from "./filter.js";

/** Far more readers of the filtered resources than a node has. One that is forgotten counts as a stranger. */
const MAX_READERS = 1_000;
/** For one reader, and on disk. Facts change seldom. */
export const MAX_FACTS = 8;
/** Replicas look like one reader, so what one has caught up on is kept this long for the others. */
const REPLICA_DELAY_MS = 5 * 60_000;

/**
 * Remembers by which facts each reader's objects were filtered. A watch resumes from a resourceVersion, which says
 * nothing of a change of facts since its list, since its last watch, or while the hub was down.
 */
export class Handouts {
  /** With the time at which the reader was left with them. */
  private readonly readers = new LRUCache<string, Map<Facts, number>>({ max: MAX_READERS });
  private beforeRestart: Facts[] = [];
  private recent: Facts[] = [];

  constructor(private readonly persisted: PersistedValue<Facts[]>) {}

  async load(): Promise<void> {
    this.beforeRestart = (await this.persisted.read()) ?? [];
  }

  /** Some reader is given objects by these facts. */
  noteUse(facts: Facts): void {
    if (this.recent.includes(facts)) return;
    this.recent = [...this.recent, facts].slice(-MAX_FACTS);
    // A reader may not be back before the next restart.
    const latest = new Map([...this.beforeRestart, ...this.recent].reverse().map((one) => [JSON.stringify(one), one]));
    this.persisted.save([...latest.values()].slice(0, MAX_FACTS).reverse());
  }

  /** The reader's list or watch has ended. */
  leave(reader: string, held: readonly Facts[]): void {
    const left = this.readers.get(reader) ?? new Map(this.beforeRestart.map((facts) => [facts, performance.now()]));
    for (const facts of held) {
      left.delete(facts);
      left.set(facts, performance.now());
    }
    this.readers.set(reader, new Map([...left].slice(-2 * MAX_FACTS)));
  }

  /** The facts by which a resuming reader may hold its objects. None if nothing is known of it. */
  resume(reader: string): Facts[] {
    const left = this.readers.get(reader);
    if (!left?.size) return this.beforeRestart;
    const held = [...left.keys()];
    for (const [facts, at] of left) if (performance.now() - at > REPLICA_DELAY_MS) left.delete(facts);
    return held;
  }
}
