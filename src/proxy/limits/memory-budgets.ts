/** What each party makes the hub hold in memory: answers that are read whole, and watched views. */
import type { Changes, MemoryBudget, Meter, Reflector, View } from "../../cache/index.js";
import { LIMITS, LimitError } from "./limits.js";
import { bytesFor, NODE_PROGRAMS, Quota, type QuotaKey } from "./quota.js";

/** Not counted, so that small requests cost nothing here, and work for a caller whose memory is spent. */
const FREE_BYTES = 32 * 1024;
/** Roughly what an object costs beyond its bytes. */
const OBJECT_OVERHEAD_BYTES = 400;
/** The most that a mirror remembers of past events. */
const HISTORY_BYTES = 2 * 1024 * 1024;

interface Mirrored {
  quotaKey: QuotaKey;
  reflector: Reflector;
  bytes: number;
  historyBytes: number;
}

export class MemoryBudgets {
  private readonly memory: Quota;
  private readonly mirrors = new Quota("mirrors", LIMITS.mirrors, {
    unit: "watched views",
    hint: "watch with fewer different selectors",
  });
  private readonly mirrored = new Map<View, Mirrored>();

  constructor(private readonly callerBytes: number) {
    this.memory = new Quota("memory", bytesFor(callerBytes), {
      unit: "bytes in memory",
      hint: "read less at once, or raise --max-caller-memory",
    });
  }

  /** The node's programs fill the views that all share, so their bytes are not counted. */
  budgetOf(quotaKey: QuotaKey): MemoryBudget {
    return {
      meter: (until) => (quotaKey === NODE_PROGRAMS ? undefined : this.meter(quotaKey, until)),
      keep: (reflector) => this.keep(quotaKey, reflector),
    };
  }

  /** A watched view that outgrows its party's memory is ended. Its watchers get 410, and then the refusal. */
  viewChanged(view: View, changes: Changes): void {
    const mirrored = this.mirrored.get(view);
    if (!mirrored) return;
    for (const item of changes.values()) mirrored.historyBytes += item?.raw.length ?? 0;
    try {
      this.weigh(mirrored);
    } catch {
      mirrored.reflector.stop();
    }
  }

  private meter(quotaKey: QuotaKey, until: AbortSignal): Meter {
    let [seen, counted] = [0, 0];
    const take = (bytes: number): void => {
      seen += bytes;
      const due = seen - FREE_BYTES - counted;
      if (due <= 0 || until.aborted) return;
      if (seen > this.callerBytes) {
        const limit = `Edge Hub's limit of ${this.callerBytes} bytes in memory for one identity`;
        throw new LimitError("memory", 413, `the answer is over ${limit}; ask for pages, or raise --max-caller-memory`);
      }
      this.memory.take(quotaKey, due);
      if (counted === 0) until.addEventListener("abort", () => this.memory.giveBack(quotaKey, counted));
      counted += due;
    };
    const tryTake = (bytes: number): boolean => {
      try {
        take(bytes);
        return true;
      } catch {
        return false;
      }
    };
    return { take, tryTake };
  }

  private keep(quotaKey: QuotaKey, reflector: Reflector): void {
    const { view } = reflector.mirror;
    if (reflector.state.kind === "ended") return;
    const mirrored = { quotaKey, reflector, bytes: 0, historyBytes: 0 };
    try {
      this.mirrors.take(quotaKey);
      this.mirrored.set(view, mirrored);
      reflector.stateChanged.add(() => reflector.state.kind === "ended" && this.release(mirrored));
      this.weigh(mirrored);
    } catch (error) {
      reflector.stop();
      throw error;
    }
  }

  private weigh(mirrored: Mirrored): void {
    if (mirrored.quotaKey === NODE_PROGRAMS) return;
    const { bytes, count } = mirrored.reflector.mirror.view.record;
    const weight = bytes + count * OBJECT_OVERHEAD_BYTES + Math.min(mirrored.historyBytes, HISTORY_BYTES);
    if (weight > mirrored.bytes) this.memory.take(mirrored.quotaKey, weight - mirrored.bytes);
    else this.memory.giveBack(mirrored.quotaKey, mirrored.bytes - weight);
    mirrored.bytes = weight;
  }

  private release({ quotaKey, reflector, bytes }: Mirrored): void {
    this.mirrored.delete(reflector.mirror.view);
    this.mirrors.giveBack(quotaKey);
    this.memory.giveBack(quotaKey, bytes);
  }
}
