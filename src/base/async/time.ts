import { setMaxListeners } from "node:events";

/** Resolves after `ms`, or early when `signal` aborts. It never rejects, so loops test the signal themselves. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}

/** A source of time. Code that takes one can be tested without waiting. */
export interface Clock {
  /** Milliseconds from an arbitrary start. The value never decreases, so it measures durations and is not a date. */
  now(): number;
  /** Resolves after `ms`, or early when `signal` aborts. It never rejects. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
}

export const systemClock: Clock = { now: () => performance.now(), sleep: sleep };

/**
 * Gives `work` a signal that aborts with `outer`, or after `ms`. `AbortSignal.any` will not do: in Node 20 a garbage
 * collection takes its timeout away, and each call leaves a trace on a signal that lives for months.
 */
export async function withinTime<Result>(
  ms: number,
  outer: AbortSignal,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  outer.throwIfAborted();
  const limit = new AbortController();
  const abort = (): void => limit.abort(outer.reason ?? new Error(`no answer within ${ms / 1000} s`));
  const timer = setTimeout(abort, ms);
  outer.addEventListener("abort", abort);
  try {
    return await work(limit.signal);
  } finally {
    clearTimeout(timer);
    outer.removeEventListener("abort", abort);
  }
}

/** Runs `tasks` side by side. If one fails, the others are aborted, and its error is thrown once all have ended. */
export async function allOrNone(outer: AbortSignal, tasks: ((signal: AbortSignal) => Promise<void>)[]): Promise<void> {
  const inner = new AbortController();
  setMaxListeners(0, inner.signal);
  const abort = (): void => inner.abort(outer.reason);
  if (outer.aborted) abort();
  outer.addEventListener("abort", abort);
  const running = tasks.map(async (task) => task(inner.signal));
  try {
    await Promise.all(running);
  } finally {
    abort();
    outer.removeEventListener("abort", abort);
    await Promise.allSettled(running);
  }
}

/** Doubling delays with jitter, so that a thousand nodes do not retry in step. */
export class Backoff {
  private failures = 0;

  constructor(
    private readonly firstMs: number,
    private readonly maxMs: number,
  ) {}

  nextMs(): number {
    const ceiling = Math.min(this.maxMs, this.firstMs * 2 ** this.failures);
    if (ceiling < this.maxMs) this.failures++;
    return ceiling * (0.5 + Math.random() / 2);
  }

  reset(): void {
    this.failures = 0;
  }
}
