import type { Log } from "./log.js";

/** Enough to show each view or server that one fault has hit. */
const BURST = 20;
const ROUND_MS = 60_000;
/** Messages are fixed texts, so this is never reached unless one is not. Those past it share one count. */
const MAX_MESSAGES = 200;

interface Run {
  lines: number;
  /** Since the last round: how many were left out, and how to write the last of them. */
  leftOut: number;
  writeLast?: (repeats: number) => void;
}

/** A warning or error that keeps coming is written `BURST` times, and then once a minute with a count. */
export function quietLog(log: Log): Log {
  const runs = new Map<string, Run>();

  const endRound = (): void => {
    for (const [key, run] of runs) {
      if (run.leftOut > 0) run.writeLast?.(run.leftOut);
      else runs.delete(key);
      run.leftOut = 0;
    }
    if (runs.size > 0) setTimeout(endRound, ROUND_MS).unref();
  };

  const limited = (level: "warn" | "error") => (fields: object, message: string) => {
    const own = "code" in fields ? `${fields.code}` : message;
    const key = runs.has(own) || runs.size < MAX_MESSAGES ? own : "";
    const run = runs.get(key) ?? { lines: 0, leftOut: 0 };
    if (runs.size === 0) setTimeout(endRound, ROUND_MS).unref();
    runs.set(key, run);
    if (run.lines++ < BURST) return log[level](fields, message);
    run.leftOut++;
    run.writeLast = (repeats) => log[level]({ ...fields, repeats }, message);
  };

  return {
    debug: (fields, message) => log.debug(fields, message),
    info: (fields, message) => log.info(fields, message),
    warn: limited("warn"),
    error: limited("error"),
  };
}
