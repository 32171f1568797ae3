import type { LeaseStore } from "../contract.js";
import { unavailable } from "./leases.js";

/** One home's store. It guards against its own loss of data; `GuardedStore` guards against the other homes. */
export interface Backend extends LeaseStore {
  /** Why it cannot be used now. */
  readonly fault: string | undefined;
  run(signal: AbortSignal): Promise<void>;
}

/** Throws 503 unless the store is known to have lost nothing for `waitMs`. */
export function assertSteady(steadyMs: number, waitMs: number): void {
  if (steadyMs >= waitMs) return;
  const seconds = Math.ceil((waitMs - steadyMs) / 1000);
  throw unavailable(`the site's store has just started, and an earlier holder may lead for another ${seconds} s`);
}
