import { Cancellation } from "./cancellation.js";

/** Runs `tasks` until all have ended. If one fails, the others are stopped first, so the group can be run again. */
export async function runTogether(
  signal: AbortSignal,
  tasks: ((signal: AbortSignal) => Promise<void>)[],
): Promise<void> {
  const group = new Cancellation();
  const stop = (): void => group.abort();
  if (signal.aborted) stop();
  signal.addEventListener("abort", stop);
  const running = tasks.map((task) => task(group));
  try {
    await Promise.all(running);
  } finally {
    stop();
    signal.removeEventListener("abort", stop);
    await Promise.allSettled(running);
  }
}

/** Waits for `work`, but no longer than `ms`. The work goes on, and its failure is not passed on. */
export function waitAtMost(ms: number, work: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, Math.max(0, ms));
    const done = (): void => {
      clearTimeout(timer);
      resolve();
    };
    work.then(done, done);
  });
}
