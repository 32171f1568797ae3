import { type Listeners, pause } from "../base/index.js";

/** Resolves after `ms`, at the first of `events`, or when `signal` aborts. */
export async function pauseUntil(ms: number, events: Pick<Listeners, "next">[], signal: AbortSignal): Promise<void> {
  if (signal.aborted) return;
  const woken = new AbortController();
  const wake = (): void => woken.abort();
  signal.addEventListener("abort", wake);
  await Promise.race([pause(ms, woken.signal), ...events.map((event) => event.next(woken.signal))]);
  signal.removeEventListener("abort", wake);
  wake();
}
