import { setMaxListeners } from "node:events";

/** Runs the tasks until one ends, aborts and awaits the others, and then resolves or rejects as the first one did. */
export async function race(signal: AbortSignal, tasks: ((signal: AbortSignal) => Promise<unknown>)[]): Promise<void> {
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  const stop = (): void => stopping.abort();
  signal.addEventListener("abort", stop);
  if (signal.aborted) stop();
  const running = tasks.map((task) => task(stopping.signal));
  try {
    await Promise.race(running);
  } finally {
    signal.removeEventListener("abort", stop);
    stop();
    await Promise.allSettled(running);
  }
}

/** Runs `tasks` concurrently. If one fails, the others are aborted, and its error is thrown once all have ended. */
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
