import { Cancellation, parseDuration } from "../base/index.js";
import { type Attempt, UpstreamStatusError } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { StatusError } from "../kube/index.js";
import type { RequestContext } from "./context.js";

/** Under half of kubelet's 10 s request timeout, which leaves time to answer from disk. */
export const STALL_LIMIT_MS = 4_500;
/** For a client that names no timeout. Most that have one use 30 s or more. */
const WAIT_LIMIT_MS = 25_000;
/** Of a client's own timeout, the share that the cloud may use. */
const CLOUD_SHARE = 0.75;

/** A server error that the cache may stand in for. `result` is what the client gets if it cannot. */
export class CloudFault<Result> extends Error {
  constructor(readonly result: Result) {
    super("the cloud answered with a server error");
  }
}

/** With a limit below the round trip, every read would get the cached copy, and that copy would never be renewed. */
export function stallLimitOn({ roundTripMs }: Pick<Cloud, "roundTripMs">): number {
  return Math.ceil(Math.max(STALL_LIMIT_MS, 2 * roundTripMs));
}

function timeoutOf({ request, cloud }: RequestContext & { cloud: Pick<Cloud, "roundTripMs"> }): number {
  const timeout = "params" in request ? parseDuration(request.params.get("timeout") ?? "") : undefined;
  if (!timeout || timeout <= 0) return WAIT_LIMIT_MS;
  // On a very slow link the cloud may use more than its share, as long as its answer can still come in time.
  const neededMs = cloud.roundTripMs * 1.1;
  return Math.min(WAIT_LIMIT_MS, Math.max(timeout * CLOUD_SHARE, neededMs < timeout ? neededMs : 0));
}

/**
 * Asks the cloud, and turns to the cache when that fails, stalls or would outlast the client. If the cache has
 * nothing, a slow cloud is still waited for.
 */
export function staleIfError<Result>(
  context: RequestContext & { cloud: Pick<Cloud, "roundTripMs"> },
  fromCloud: (attempt: Attempt) => Promise<Result>,
  fromCache: () => Promise<Result | undefined>,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    // A signal that has aborted calls no new listener, so nothing would stop the attempt.
    if (context.signal.aborted) return reject(context.signal.reason);
    const attempt = new Cancellation();
    const abort = (): void => attempt.abort();
    const giveUpWaiting = (): void => {
      fromCache().then((cached) => {
        if (cached === undefined) return;
        resolve(cached);
        abort();
      }, reject);
    };
    const stall = setTimeout(giveUpWaiting, stallLimitOn(context.cloud));
    const deadline = setTimeout(giveUpWaiting, timeoutOf(context));
    context.signal.addEventListener("abort", abort);
    const recover = async (error: unknown): Promise<Result> => {
      const isAnswer = error instanceof StatusError || (error instanceof UpstreamStatusError && error.status < 500);
      const cached = isAnswer || attempt.aborted ? undefined : await fromCache();
      if (cached !== undefined) return cached;
      if (error instanceof CloudFault) return error.result;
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
