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
import { type Caller, type Callers, REVIEW_WAIT_MS } from "./callers.js";
import type { SharedViews } from "./shared-views.js";
import type { Tokens } from "./tokens.js";

interface Auth {
  callers: Callers;
  tokens: Tokens;
  views: SharedViews;
}

/** Logs the failure of work that no request waits for. Such work is a few small requests with a timeout. */
export function inBackground(work: Promise<unknown>, log: Log): void {
  work.catch((error) => log.warn({ cause: messageOf(error) }, "a caller's record was not updated"));
}

/** Routes a request to the node's shared view if its sender may use that, and ends a watch that loses its right. */
export function shareViews({ callers, tokens, views }: Auth, log: Log): Middleware {
  const shareOfRead = async ({ principal, signal }: RequestContext, read: Read): Promise<Share | undefined> => {
    const caller = callers.callerOf(principal);
    if (!caller && principal.identity !== NODE_IDENTITY) return undefined;
    const shared = await views.share(principal, read, caller?.deadline ?? performance.now() + REVIEW_WAIT_MS, signal);
    if (caller && shared) caller.shared = shared.query;
    if (!caller || read.verb !== "watch") return shared;
    // The upstream watch may use another token of the same user, so each watch checks its own token.
    const rejected = tokens.subscribe(caller.bearer, signal, caller.pace);
    return { owner: principal, ...shared, revoked: eitherOf(rejected, shared?.revoked) };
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
 * Reviews a caller's token or rights again after the cloud has answered it 401 or 403. The response waits for the
 * review, so that the access is already gone if an outage begins just after it.
 */
export function recheckRefusals({ callers, tokens, views }: Auth): Middleware {
  const recheck = async (caller: Caller, status: number): Promise<void> => {
    if (status === 401) await waitAtMost(REVIEW_WAIT_MS, tokens.recheck(caller.bearer));
    if (status === 403 && caller.shared)
      await waitAtMost(REVIEW_WAIT_MS, views.recheck(caller.principal, caller.shared));
  };
  const answerAndRecheck = async (caller: Caller, answering: Promise<ProxyResponse>): Promise<ProxyResponse> => {
    const answer = await answering.catch(async (error) => {
      if (error instanceof UpstreamStatusError) await recheck(caller, error.status);
      throw error;
    });
    await recheck(caller, statusOf(answer));
    return answer;
  };
  return (context, next) => {
    const caller = callers.callerOf(context.principal);
    return caller ? answerAndRecheck(caller, next(context)) : next(context);
  };
}

/** Replaces `AbortSignal.any`, whose sources Node 20 can garbage-collect before they fire. */
function eitherOf(first: AbortSignal, second: AbortSignal | undefined): AbortSignal {
  if (!second) return first;
  const either = new AbortController();
  for (const signal of [first, second]) {
    if (signal.aborted) either.abort();
    signal.addEventListener("abort", () => either.abort());
  }
  return either.signal;
}
