/** Counts and limits the memory that each client makes the hub hold, in buffered responses and watched views. */
import type { Changes, MemoryBudget, Meter, MeteredWatch, View } from "../../cache/index.js";
import { LIMITS, LimitError } from "./limits.js";
import { bytesFor, NODE_PROGRAMS, Quota, type QuotaKey } from "./quota.js";

/**
 * The first bytes of a request are not counted. So small requests skip the accounting, and still work for a caller that
 * is at its limit.
 */
const FREE_BYTES = 32 * 1024;
/** Roughly what an object costs beyond its bytes. */
const OBJECT_OVERHEAD_BYTES = 400;
/** The most that a mirror remembers of past events. */
const HISTORY_BYTES = 2 * 1024 * 1024;

interface WatchedView {
  quotaKey: QuotaKey;
  reflector: MeteredWatch;
  bytes: number;
  historyBytes: number;
}

export class MemoryBudgets {
  private readonly memory: Quota;
  private readonly mirrors = new Quota("mirrors", LIMITS.mirrors, {
    unit: "watched views",
    hint: "watch with fewer different selectors",
  });
  private readonly watched = new Map<object, WatchedView>();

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

  /**
   * Stops the watch of a view that outgrows its client's budget. Its watchers get a 410, and their next request a 429.
   */
  viewChanged(view: View, changes: Changes): void {
    const watched = this.watched.get(view);
    if (!watched) return;
    for (const item of changes.values()) watched.historyBytes += item?.raw.length ?? 0;
    try {
      this.updateUsage(watched);
    } catch {
      watched.reflector.stop();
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
      if (counted === 0) until.addEventListener("abort", () => this.memory.release(quotaKey, counted));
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

  private keep(quotaKey: QuotaKey, reflector: MeteredWatch): void {
    const { view } = reflector.mirror;
    if (reflector.state.kind === "ended") return;
    const watched = { quotaKey, reflector, bytes: 0, historyBytes: 0 };
    try {
      this.mirrors.take(quotaKey);
      this.watched.set(view, watched);
      reflector.stateChanged.add(() => reflector.state.kind === "ended" && this.release(watched));
      this.updateUsage(watched);
    } catch (error) {
      reflector.stop();
      throw error;
    }
  }

  private updateUsage(watched: WatchedView): void {
    if (watched.quotaKey === NODE_PROGRAMS) return;
    const { bytes, count } = watched.reflector.mirror.view.record;
    const usage = bytes + count * OBJECT_OVERHEAD_BYTES + Math.min(watched.historyBytes, HISTORY_BYTES);
    if (usage > watched.bytes) this.memory.take(watched.quotaKey, usage - watched.bytes);
    else this.memory.release(watched.quotaKey, watched.bytes - usage);
    watched.bytes = usage;
  }

  private release({ quotaKey, reflector, bytes }: WatchedView): void {
    this.watched.delete(reflector.mirror.view);
    this.mirrors.release(quotaKey);
    this.memory.release(quotaKey, bytes);
  }
}
