type LogMethod = (fields: object, message: string) => void;

/** The subset of pino that the code uses. Tokens and Secret data must never go into `fields`. */
export interface Log {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}

/** This many lines are enough to show each view or server that one fault has hit. */
const BURST = 20;
const ROUND_MS = 60_000;
/** Messages are constants, so only a bug reaches this bound. Messages past it share one count. */
const MAX_MESSAGES = 200;

interface Repeats {
  lines: number;
  /** How many lines were suppressed in this round. */
  suppressed: number;
  writeLast?: (repeats: number) => void;
}

/** Rate-limits a log: a repeated warning or error is written `BURST` times, and then once a minute with a count. */
export function quietLog(log: Log): Log {
  const runs = new Map<string, Repeats>();

  const endRound = (): void => {
    for (const [key, run] of runs) {
      if (run.suppressed > 0) run.writeLast?.(run.suppressed);
      else runs.delete(key);
      run.suppressed = 0;
    }
    if (runs.size > 0) setTimeout(endRound, ROUND_MS).unref();
  };

  const limited = (level: "warn" | "error") => (fields: object, message: string) => {
    const own = "code" in fields ? `${fields.code}` : message;
    const key = runs.has(own) || runs.size < MAX_MESSAGES ? own : "";
    const run = runs.get(key) ?? { lines: 0, suppressed: 0 };
    if (runs.size === 0) setTimeout(endRound, ROUND_MS).unref();
    runs.set(key, run);
    if (run.lines++ < BURST) return log[level](fields, message);
    run.suppressed++;
    run.writeLast = (repeats) => log[level]({ ...fields, repeats }, message);
  };

  return {
    debug: (fields, message) => log.debug(fields, message),
    info: (fields, message) => log.info(fields, message),
    warn: limited("warn"),
    error: limited("error"),
  };
}

/** Some five hundred lines. */
const RECENT_CHARACTERS = 128 * 1024;

/** The end of the log, for a support bundle. */
export class RecentLog {
  private readonly lines: string[] = [];
  private characters = 0;

  add(line: string): void {
    this.lines.push(line);
    this.characters += line.length;
    while (this.characters > RECENT_CHARACTERS) this.characters -= this.lines.shift()?.length ?? 0;
  }

  text(): string {
    return this.lines.join("");
  }
}
