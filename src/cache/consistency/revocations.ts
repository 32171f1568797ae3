/**
 * Decides whether a 403 or 404 may erase cached data. One refusal is no proof: an API server refuses authorized
 * callers while it starts, and learns of a node's access to a pod's Secret a moment after the pod is bound.
 *
 * So the request is repeated, to a server that has just reported ready. Data that a reboot needs must also be
 * refused for `MIN_REFUSED_MS` without a break. Until then the data stays.
 */
import { Backoff, Emitter, sleep, waitAtMost, withinTime } from "../../base/index.js";
import type { Cloud } from "../../cloud/index.js";

/** With the pause between two attempts, a real revocation still takes effect within a minute. */
const MIN_REFUSED_MS = 30_000;
const RETRY_MS = { first: 200, max: 10_000 };
/** The refused client waits this long for the verdict, so that an outage just after its refusal finds the data gone. */
const CLIENT_WAIT_MS = 2_000;
/** The API server's own limit for a request. */
const ATTEMPT_TIMEOUT_MS = 60_000;
/** Kubelet's views and tokens on the largest node. Callers may use half. */
const MAX_PENDING = 8_192;

export interface Revocation {
  /** Refusals with one key are checked once. */
  key: string;
  /** Whether it concerns a pod's or a user's data, and not the node's. */
  isCallerData: boolean;
  /** Repeats the request with `requireReady`. It rejects if the response is inconclusive. */
  isRefusedAgain(signal: AbortSignal): Promise<boolean>;
  /** Whether a reboot needs the data. */
  isNeeded?(): Promise<boolean>;
  erase(): Promise<unknown>;
}

/** Whether the status of a repeated request confirms the `first` refusal. Throws if it is inconclusive. */
export function isSameRefusal(first: number, status: number): boolean {
  if (status === 429 || status >= 500) throw new Error(`the API server answered ${status}`);
  // A request with an expired token can never be repeated, so its last refusal stands.
  return status === first || status === 401;
}

export class Revocations {
  /** For each key, the promise that the refused client waits for. */
  private readonly pending = new Map<string, Promise<void>>();
  private readonly queued: ((signal: AbortSignal) => Promise<void>)[] = [];
  private readonly added = new Emitter();

  constructor(private readonly cloud: Pick<Cloud, "link" | "linkChanged">) {}

  /** Resolves with the verdict, or sooner if that takes long. The check then goes on in the background. */
  confirm(revocation: Revocation): Promise<void> {
    const { key, isCallerData, erase } = revocation;
    const known = this.pending.get(key);
    if (known) return known;
    if (isCallerData && this.pending.size >= MAX_PENDING / 2) return waitAtMost(CLIENT_WAIT_MS, erase());
    if (this.pending.size >= MAX_PENDING) return Promise.resolve();
    const checked = new Promise<void>((answerClient) => {
      this.queued.push((signal) =>
        this.check(revocation, answerClient, signal).finally(() => {
          this.pending.delete(key);
          answerClient();
        }),
      );
    });
    const waited = waitAtMost(CLIENT_WAIT_MS, checked);
    this.pending.set(key, waited);
    this.added.emit();
    return waited;
  }

  async run(signal: AbortSignal): Promise<void> {
    const running = new Set<Promise<unknown>>();
    while (!signal.aborted) {
      for (const start of this.queued.splice(0)) {
        const check = start(signal).finally(() => running.delete(check));
        running.add(check);
      }
      await this.added.next(signal);
    }
    await Promise.allSettled(running);
  }

  private async check(revocation: Revocation, answerClient: () => void, signal: AbortSignal): Promise<void> {
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    let refusedSince = Infinity;
    while (!signal.aborted) {
      const isRefused = await withinTime(ATTEMPT_TIMEOUT_MS, signal, revocation.isRefusedAgain).catch(() => undefined);
      if (isRefused === false) return;
      refusedSince = isRefused ? Math.min(refusedSince, performance.now()) : Infinity;
      if (isRefused && (performance.now() - refusedSince >= MIN_REFUSED_MS || !(await revocation.isNeeded?.())))
        return void (await revocation.erase());
      answerClient();
      if (this.cloud.link.state === "offline") await this.cloud.linkChanged.next(signal);
      else await sleep(backoff.nextMs(), signal);
    }
  }
}
