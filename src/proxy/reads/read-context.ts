import type { Attempt, ViewRead } from "../../cache/index.js";
import type { HeldView } from "../../cloud/index.js";
import { failure, type Read, type ResourceRequest, StatusError } from "../../kube/index.js";
import type { RequestContext } from "../context.js";
import { asProxyResponse, forwardBuffered } from "../forward.js";
import type { BufferedResponse } from "../response.js";
import { UpstreamServerError } from "../stale-if-error.js";
import type { Reach } from "./choose-source.js";

/** A get, list or watch, with all that was decided about it. */
export interface ReadContext<R extends Read = Read> extends RequestContext<ResourceRequest>, ViewRead {
  read: R;
  /** Aborts when the principal loses its right to a shared view. */
  revoked: AbortSignal | undefined;
}

export function reachOf({ cloud, cache, spec }: ReadContext): Reach {
  return cloud.link.state === "offline" ? (cache.origin(spec) ?? "none") : "cloud";
}

export function cacheMiss(): StatusError {
  return new StatusError(
    failure(503, "the cloud cannot be reached, and Edge Hub holds no current answer to this request"),
  );
}

/** Forwards a get or a list, with `path` in place of the client's if it is given. Throws for a 5xx. */
export async function forwardRead(
  context: ReadContext,
  attempt: Attempt,
  path?: string,
  held?: HeldView,
): Promise<BufferedResponse> {
  const { cache } = context;
  const forwarding = forwardBuffered(context, { ...attempt, path, held });
  const buffered = await (cache.isPersistent ? cache.whenVerified(forwarding) : forwarding);
  if (buffered.status >= 500) throw new UpstreamServerError(asProxyResponse(buffered));
  return buffered;
}
