import { type Log, messageOf, waitAtMost } from "../base/index.js";
import { NODE_IDENTITY, UpstreamStatusError } from "../cache/index.js";
import type { Read, ResourceRequest } from "../kube/index.js";
import {
  isForObjects,
  type Middleware,
  type ProxyResponse,
  type RequestContext,
  readOf,
  type Share,
  statusOf,
} from "../proxy/index.js";
import { type Callers, type Visit, WAIT_LIMIT_MS } from "./callers.js";
import type { SharedViews } from "./shared-views.js";
import type { Tokens } from "./tokens.js";

interface Auth {
  callers: Callers;
  tokens: Tokens;
  views: SharedViews;
}

/** For work that no request waits for. Each piece is a few small requests with a time limit. */
export function inBackground(work: Promise<unknown>, log: Log): void {
  work.catch((error) => log.warn({ cause: messageOf(error) }, "a caller's record was not updated"));
}

/** Points a request at the node's shared view where its sender may use that, and ends a watch whose right is lost. */
export function shareViews({ callers, tokens, views }: Auth, log: Log): Middleware {
  const shareOfRead = async ({ principal, signal }: RequestContext, read: Read): Promise<Share | undefined> => {
    const visit = callers.visitOf(principal);
    if (!visit && principal.identity !== NODE_IDENTITY) return undefined;
    const shared = await views.share(principal, read, visit?.deadline ?? performance.now() + WAIT_LIMIT_MS, signal);
    if (visit && shared) visit.shared = shared.query;
    if (!visit || read.verb !== "watch") return shared;
    // A mirror may be fed under another token of the same user, so each watch answers for its own.
    return { owner: principal, ...shared, revoked: eitherOf(tokens.hold(visit.bearer, signal), shared?.revoked) };
  };
  const shareOfWrite = ({ principal, request }: RequestContext<ResourceRequest>): Share | undefined => {
    const owner = views.ownerOfWrite(principal, request);
    if (owner) inBackground(views.trim(request), log);
    return owner && { owner };
  };
  return async (context, next) => {
    if (!isForObjects(context)) return next(context);
    const read = context.message.method === "GET" ? readOf(context) : undefined;
    const share = !read ? shareOfWrite(context) : "query" in read ? await shareOfRead(context, read) : undefined;
    return next(share ? { ...context, share } : context);
  };
}

/**
 * Asks the cloud again about a caller that it has refused. The caller's records change before it hears of the
 * refusal, so that an outage just after finds them changed.
 */
export function recheckRefusals({ callers, tokens, views }: Auth): Middleware {
  const recheck = async (visit: Visit, status: number): Promise<void> => {
    if (status === 401) await waitAtMost(WAIT_LIMIT_MS, tokens.doubt(visit.bearer));
    if (status === 403 && visit.shared) await waitAtMost(WAIT_LIMIT_MS, views.doubt(visit.principal, visit.shared));
  };
  const answerAndRecheck = async (visit: Visit, answering: Promise<ProxyResponse>): Promise<ProxyResponse> => {
    const answer = await answering.catch(async (error) => {
      if (error instanceof UpstreamStatusError) await recheck(visit, error.status);
      throw error;
    });
    await recheck(visit, statusOf(answer));
    return answer;
  };
  return (context, next) => {
    const visit = callers.visitOf(context.principal);
    return visit ? answerAndRecheck(visit, next(context)) : next(context);
  };
}

/** Node 20 can collect the sources of `AbortSignal.any` before they fire. */
function eitherOf(first: AbortSignal, second: AbortSignal | undefined): AbortSignal {
  if (!second) return first;
  const either = new AbortController();
  for (const signal of [first, second]) {
    if (signal.aborted) either.abort();
    signal.addEventListener("abort", () => either.abort());
  }
  return either.signal;
}
