import { setMaxListeners } from "node:events";

/** Runs the tasks until the first of them ends, stops the rest, and ends as that first one did. */
export async function race(signal: AbortSignal, tasks: ((signal: AbortSignal) => Promise<unknown>)[]): Promise<void> {
  const life = new AbortController();
  setMaxListeners(0, life.signal);
  const stop = (): void => life.abort();
  signal.addEventListener("abort", stop);
  if (signal.aborted) stop();
  const running = tasks.map((task) => task(life.signal));
  try {
    await Promise.race(running);
  } finally {
    signal.removeEventListener("abort", stop);
    stop();
    await Promise.allSettled(running);
  }
}
