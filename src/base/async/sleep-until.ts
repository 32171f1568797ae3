import type { Emitter } from "./emitter.js";
import { sleep } from "./time.js";

/** Resolves after `ms`, at the first of `events`, or when `signal` aborts. */
export async function sleepUntil(ms: number, events: Pick<Emitter, "next">[], signal: AbortSignal): Promise<void> {
  if (signal.aborted) return;
  const woken = new AbortController();
  const wake = (): void => woken.abort();
  signal.addEventListener("abort", wake);
  await Promise.race([sleep(ms, woken.signal), ...events.map((event) => event.next(woken.signal))]);
  signal.removeEventListener("abort", wake);
  wake();
}
