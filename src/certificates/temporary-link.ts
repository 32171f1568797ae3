import { Emitter, sleep } from "../base/index.js";
import {
  ATTEMPT_MS,
  type Cloud,
  type CloudRequest,
  type Credentials,
  LinkError,
  secondaryLink,
  TICK_MS,
} from "../cloud/index.js";
import type { Hub } from "../proxy/index.js";

/** Opens separate connections with these credentials, runs `work` on them, and closes them. */
export type WithLink = <Result>(
  credentials: Credentials,
  work: (cloud: Pick<Cloud, "request">) => Promise<Result>,
) => Promise<Result>;

/** Returns a function that opens a temporary link to the cloud, with other credentials than the node's. */
export function temporaryLinks({ access, metrics }: Hub): WithLink {
  // The first stall is reported at once. Later attempts wait longer, in case the link is only slow.
  let hasStalled = false;
  return async (credentials, work) => {
    const cloud = secondaryLink(access, metrics, {
      credentials: { current: () => credentials, changed: new Emitter() },
    });
    const done = new AbortController();
    const running = cloud.run(done.signal);
    const request = async (request: CloudRequest) => {
      if (hasStalled) await waitWhileStalled(cloud, request.signal);
      return cloud.request(request);
    };
    try {
      return await work({ request });
    } catch (error) {
      hasStalled ||= error instanceof LinkError && error.failure === "stalled";
      throw error;
    } finally {
      done.abort();
      await running;
    }
  };
}

/** Waits while the link is connecting or stalled. A slow link counts as stalled until its first response. */
async function waitWhileStalled(cloud: Cloud, signal: AbortSignal | undefined): Promise<void> {
  // The wait ends before the request's own timeout of a minute, so that the error is a link error.
  for (let waitedMs = 0; waitedMs < 0.75 * ATTEMPT_MS && !signal?.aborted; waitedMs += TICK_MS) {
    const { link } = cloud;
    if (link.state === "offline" ? link.cause !== "stalled" : link.state !== "connecting") return;
    await sleep(TICK_MS, signal);
  }
}
