import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import { codeOf, SingleFlight, withinTime } from "../../base/index.js";
import type { DnsVerdict } from "./route.js";

/** A resolver that works answers much sooner, or at its second try. */
const VERDICT_MS = 6_000;

/** A lookup holds one of Node's few threads until it ends, so a dead resolver must not get one for each CONNECT. */
const lookups = new SingleFlight<LookupAddress[]>();

/** A lookup cannot be cancelled, so only the wait for it ends. */
export function lookUpWithin(ms: number, host: string, signal: AbortSignal): Promise<LookupAddress[]> {
  const find = (): Promise<LookupAddress[]> => lookup(host, { all: true });
  return withinTime(
    ms,
    signal,
    (limit) =>
      new Promise((resolve, reject) => {
        limit.addEventListener("abort", () => reject(limit.reason));
        lookups.join(host, false, find, () => {}).then(resolve, reject);
      }),
  );
}

export function askDns(host: string, signal: AbortSignal): Promise<DnsVerdict> {
  return lookUpWithin(VERDICT_MS, host, signal).then(
    () => "exists",
    (error) => (codeOf(error) === "ENOTFOUND" ? "absent" : "unknown"),
  );
}
