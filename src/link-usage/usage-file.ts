import { type Clock, type Log, messageOf, readTextFile, replaceFile } from "../base/index.js";
import type { Counted } from "./counter.js";
import type { Month } from "./months.js";

const VERSION = 1;
/** The count is taken this often, which is how exactly a month's end divides the bytes. */
const TICK_MS = 60_000;
/** A power cut loses at most this much of the count. Writing more often would wear the flash. */
const MAX_UNSAVED = { ms: 30 * 60_000, bytes: 4 * 1024 * 1024 };
/** The end of the year 9999, after which a date has another form. */
const MAX_DATE = 253_402_300_799_999;

/** The count on disk. It is apart from the cache, so that no purge and no change of cluster resets it. */
export class UsageFile {
  /** A later release wrote the file, and may need it again. */
  private isNewer = false;

  constructor(
    private readonly path: string,
    private readonly log: Log,
  ) {}

  /** A missing or damaged file begins a new count. */
  async read(): Promise<Counted | undefined> {
    const text = await readTextFile(this.path, "the link's count", "").catch(() => undefined);
    if (text === undefined) return undefined;
    try {
      const { version, at, months } = JSON.parse(text);
      this.isNewer = version > VERSION;
      if (this.isNewer) throw new Error(`it has format ${version}, and is left as it is`);
      if (version !== VERSION || !isDate(at) || !months.every(isMonth)) throw new Error("it is damaged");
      return { at, months };
    } catch (error) {
      this.log.warn({ path: this.path, cause: messageOf(error) }, "the link's bytes are counted from zero");
      return undefined;
    }
  }

  /** Writes the count a minute after the start, which is costly, then when enough is unsaved, and at the stop. */
  async keep(count: () => { counted: Counted; total: number }, clock: Clock, signal: AbortSignal): Promise<void> {
    let saved = { at: Number.NEGATIVE_INFINITY, total: 0 };
    while (!signal.aborted) {
      await clock.sleep(TICK_MS, signal);
      const { counted, total } = count();
      const isDue = clock.now() - saved.at >= MAX_UNSAVED.ms || total - saved.total >= MAX_UNSAVED.bytes;
      if (this.isNewer || total === saved.total || !(isDue || signal.aborted)) continue;
      saved = { at: clock.now(), total };
      await replaceFile(this.path, JSON.stringify({ version: VERSION, ...counted })).catch((error) =>
        this.log.warn({ path: this.path, cause: messageOf(error) }, "the link's bytes cannot be saved"),
      );
    }
  }
}

function isCount(value: number): boolean {
  return Number.isSafeInteger(value) && value >= 0;
}

function isDate(value: number): boolean {
  return isCount(value) && value <= MAX_DATE;
}

function isMonth({ month, since, sent, received }: Month): boolean {
  return /^\d{4}-\d\d$/.test(month) && isDate(since) && isCount(sent) && isCount(received);
}
