import { Emitter, sleep } from "../base/index.js";
import { ATTEMPT_MS, type Cloud, type CloudRequest, LinkError, sideLink, TICK_MS } from "../cloud/index.js";
import type { Hub } from "../proxy/index.js";
import type { Visit } from "./discovery.js";

/** Opens a link under other credentials than the node's, for as long as `work` runs. */
export function visitOf({ access, metrics }: Hub): Visit {
  // The first stall is reported at once. Later links allow for a slow one.
  let hasStalled = false;
  return async (credentials, work) => {
    const cloud = sideLink(access, metrics, { credentials: { current: () => credentials, changed: new Emitter() } });
    const over = new AbortController();
    const running = cloud.run(over.signal);
    const request = async (request: CloudRequest) => {
      if (hasStalled) await outwaitStall(cloud, request.signal);
      return cloud.request(request);
    };
    try {
      return await work({ request });
    } catch (error) {
      hasStalled ||= error instanceof LinkError && error.failure === "stalled";
      throw error;
    } finally {
      over.abort();
      await running;
    }
  };
}

/** Waits while the server is silent, as a slow link's first answer comes after the link's first verdict. */
async function outwaitStall(cloud: Cloud, signal: AbortSignal | undefined): Promise<void> {
  // The wait ends before the request's own limit of a minute, so that the error names the link.
  for (let waitedMs = 0; waitedMs < 0.75 * ATTEMPT_MS && !signal?.aborted; waitedMs += TICK_MS) {
    const { link } = cloud;
    if (link.state === "offline" ? link.cause !== "stalled" : link.state !== "connecting") return;
    await sleep(TICK_MS, signal);
  }
}
