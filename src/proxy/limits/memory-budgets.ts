/** What each party makes the hub hold in memory: answers that are read whole, and watched views. */
import type { Allowance, Meter, Feed, View, Changes } from "../../cache/index.js";
import { LIMITS, LimitError } from "./limits.js";
import { bytesFor, NODE_PROGRAMS, type Party, Quota } from "./quota.js";

/** Not counted, so that small requests cost nothing here, and work for a caller whose memory is spent. */
const FREE_BYTES = 32 * 1024;
/** Roughly what an object costs beyond its bytes. */
const OBJECT_OVERHEAD_BYTES = 400;
/** The most that a mirror remembers of past events. */
const HISTORY_BYTES = 2 * 1024 * 1024;

interface Mirrored {
  party: Party;
  feed: Feed;
  bytes: number;
  historyBytes: number;
}

export class Holdings {
  private readonly memory: Quota;
  private readonly mirrors = new Quota("mirrors", LIMITS.mirrors, {
    unit: "watched views",
    cure: "watch with fewer different selectors",
  });
  private readonly mirrored = new Map<View, Mirrored>();

  constructor(private readonly callerBytes: number) {
    this.memory = new Quota("memory", bytesFor(callerBytes), {
      unit: "bytes in memory",
      cure: "read less at once, or raise --max-caller-memory",
    });
  }

  /** The node's programs fill the views that all share, so their bytes are not counted. */
  allowanceOf(party: Party): Allowance {
    return {
      meter: (until) => (party === NODE_PROGRAMS ? undefined : this.meter(party, until)),
      keep: (feed) => this.keep(party, feed),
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
      mirrored.feed.stop();
    }
  }

  private meter(party: Party, until: AbortSignal): Meter {
    let [seen, counted] = [0, 0];
    const take = (bytes: number): void => {
      seen += bytes;
      const due = seen - FREE_BYTES - counted;
      if (due <= 0 || until.aborted) return;
      if (seen > this.callerBytes) {
        const limit = `Edge Hub's limit of ${this.callerBytes} bytes in memory for one identity`;
        throw new LimitError("memory", 413, `the answer is over ${limit}; ask for pages, or raise --max-caller-memory`);
      }
      this.memory.take(party, due);
      if (counted === 0) until.addEventListener("abort", () => this.memory.giveBack(party, counted));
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

  private keep(party: Party, feed: Feed): void {
    const { view } = feed.mirror;
    if (feed.state.is === "ended") return;
    const mirrored = { party, feed, bytes: 0, historyBytes: 0 };
    try {
      this.mirrors.take(party);
      this.mirrored.set(view, mirrored);
      feed.stateChanged.add(() => feed.state.is === "ended" && this.release(mirrored));
      this.weigh(mirrored);
    } catch (error) {
      feed.stop();
      throw error;
    }
  }

  private weigh(mirrored: Mirrored): void {
    if (mirrored.party === NODE_PROGRAMS) return;
    const { bytes, count } = mirrored.feed.mirror.view.record;
    const weight = bytes + count * OBJECT_OVERHEAD_BYTES + Math.min(mirrored.historyBytes, HISTORY_BYTES);
    if (weight > mirrored.bytes) this.memory.take(mirrored.party, weight - mirrored.bytes);
    else this.memory.giveBack(mirrored.party, mirrored.bytes - weight);
    mirrored.bytes = weight;
  }

  private release({ party, feed, bytes }: Mirrored): void {
    this.mirrored.delete(feed.mirror.view);
    this.mirrors.giveBack(party);
    this.memory.giveBack(party, bytes);
  }
}
