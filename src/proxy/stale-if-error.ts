/** Falls back to the cache when the cloud fails or is too slow, like HTTP's `stale-if-error` (RFC 5861). */
import { Cancellation, parseDuration } from "../base/index.js";
import { type Attempt, UpstreamStatusError } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { StatusError } from "../kube/index.js";
import type { RequestContext } from "./context.js";

/**
 * How long the cloud may send nothing. It is under half of kubelet's 10 s timeout, which leaves time to answer from
 * disk.
 */
export const STALL_TIMEOUT_MS = 4_500;
/** The longest wait, also for a client that sends no `timeout`. Most clients that have one use 30 s or more. */
const MAX_WAIT_MS = 25_000;
/** The share of a client's `timeout` that the cloud may use. */
const CLOUD_SHARE = 0.75;

/** A 5xx from the cloud. The client gets a cached response if there is one, and otherwise `result`. */
export class UpstreamServerError<Result> extends Error {
  constructor(readonly result: Result) {
    super("the cloud answered with a server error");
  }
}

/**
 * The limit grows with the round trip. Otherwise every read on a slow link would get cached data that is never
 * refreshed.
 */
export function stallTimeoutOf({ roundTripMs }: Pick<Cloud, "roundTripMs">): number {
  return Math.ceil(Math.max(STALL_TIMEOUT_MS, 2 * roundTripMs));
}

function timeoutOf({ request, cloud }: RequestContext): number {
  const timeout = "params" in request ? parseDuration(request.params.get("timeout") ?? "") : undefined;
  if (!timeout || timeout <= 0) return MAX_WAIT_MS;
  // On a very slow link the cloud may use more than its share, as long as its answer can still come in time.
  const neededMs = cloud.roundTripMs * 1.1;
  return Math.min(MAX_WAIT_MS, Math.max(timeout * CLOUD_SHARE, neededMs < timeout ? neededMs : 0));
}

/**
 * Asks the cloud, and uses the cache if that fails, stalls or would outlast the client's timeout. If the cache has
 * nothing, it keeps waiting for a slow cloud.
 */
export function staleIfError<Result>(
  context: RequestContext,
  fromCloud: (attempt: Attempt) => Promise<Result>,
  fromCache: () => Promise<Result | undefined>,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    // A signal that has aborted calls no new listener, so nothing would stop the attempt.
    if (context.signal.aborted) return reject(context.signal.reason);
    const attempt = new Cancellation();
    const abort = (): void => attempt.abort();
    const tryCache = (): void => {
      fromCache().then((cached) => {
        if (cached === undefined) return;
        resolve(cached);
        abort();
      }, reject);
    };
    const stall = setTimeout(tryCache, stallTimeoutOf(context.cloud));
    const deadline = setTimeout(tryCache, timeoutOf(context));
    context.signal.addEventListener("abort", abort);
    const recover = async (error: unknown): Promise<Result> => {
      const isAnswer = error instanceof StatusError || (error instanceof UpstreamStatusError && error.status < 500);
      const cached = isAnswer || attempt.aborted ? undefined : await fromCache();
      if (cached !== undefined) return cached;
      if (error instanceof UpstreamServerError) return error.result;
      throw error;
    };
    fromCloud({ signal: attempt, onProgress: () => stall.refresh() })
      .finally(() => {
        clearTimeout(stall);
        clearTimeout(deadline);
        context.signal.removeEventListener("abort", abort);
      })
      .catch(recover)
      .then(resolve, reject);
  });
}
