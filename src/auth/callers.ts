/** Authenticates a request on either port. */
import type { IncomingMessage } from "node:http";
import { NODE_IDENTITY, nodePrincipal, type Principal } from "../cache/index.js";
import { failure, type ResourceType, StatusError } from "../kube/index.js";
import { hashKey } from "../storage/index.js";
import { clientOf, impersonationOf, takeToken } from "./credentials.js";
import { type Pace, SLOW_PACE } from "./decisions.js";
import { RateLimiter } from "./rate-limiter.js";
import type { Bearer, Tokens } from "./tokens.js";

/**
 * The longest that one request waits for all its reviews. The proxy may then wait 4.5 s more, and a cached response is
 * due within 6 s.
 */
export const REVIEW_WAIT_MS = 1_000;
const ANONYMOUS = "anonymous";

/** A caller whose token the cloud has confirmed. */
export interface Caller {
  principal: Principal;
  bearer: Bearer;
  /** On the monotonic clock. */
  deadline: number;
  /** Set where its token is reviewed less often than usual. */
  pace: Pace | undefined;
  /** The resource, if the request was routed to a shared view. */
  shared?: ResourceType | undefined;
}

export class Callers {
  /** Picks the requests that the site answers by itself. */
  isForSite: (message: IncomingMessage) => boolean = () => false;
  private readonly confirmed = new WeakMap<Principal, Caller>();
  private readonly anonymousLimiter = new RateLimiter();

  constructor(
    private readonly tokens: Tokens,
    /** Throws unless the request may act as the node. */
    private readonly requireNodeUser: (message: IncomingMessage) => Promise<void>,
    private readonly isOnline: () => boolean,
    /** How long such a request may wait for the review of an old grant. */
    private readonly siteWaitMs: () => number,
  ) {}

  async onSecurePort(message: IncomingMessage): Promise<Principal> {
    const token = takeToken(message);
    if (token) return this.confirm(message, token);
    if (Object.keys(impersonationOf(message)).length > 0) throw new StatusError(failure(401, "Unauthorized"));
    if (this.isOnline()) {
      const release = this.anonymousLimiter.enter(sourceOf(message));
      if (!release)
        throw new StatusError(failure(429, "too many requests with no token; send one, or try again shortly"));
      release(false);
    }
    return { identity: ANONYMOUS, credentialMode: "caller", credentials: {}, client: clientOf(message) };
  }

  async onPlainPort(message: IncomingMessage): Promise<Principal> {
    const token = takeToken(message);
    if (token) return this.confirm(message, token);
    await this.requireNodeUser(message);
    const node = nodePrincipal(clientOf(message));
    const credentials = impersonationOf(message);
    return Object.keys(credentials).length === 0
      ? node
      : { ...node, identity: hashKey(NODE_IDENTITY, credentials), credentials };
  }

  callerOf(principal: Principal): Caller | undefined {
    return this.confirmed.get(principal);
  }

  private async confirm(message: IncomingMessage, token: string): Promise<Principal> {
    const deadline = performance.now() + REVIEW_WAIT_MS;
    const bearer = { token, client: clientOf(message) };
    const pace = this.isForSite(message) ? SLOW_PACE : undefined;
    const user = await this.tokens.userOf(bearer, sourceOf(message), pace ? this.siteWaitMs() : REVIEW_WAIT_MS, pace);
    const impersonation = impersonationOf(message);
    const principal: Principal = {
      identity: hashKey(user, impersonation),
      credentialMode: "caller",
      credentials: { ...impersonation, authorization: `Bearer ${token}` },
      client: bearer.client,
    };
    this.confirmed.set(principal, { principal, bearer, deadline, pace });
    return principal;
  }
}

function sourceOf({ socket }: IncomingMessage): string {
  return socket.remoteAddress ?? "";
}
