/** Says who a request is from, on either port. */
import type { IncomingMessage } from "node:http";
import { type Asker, NODE_IDENTITY, nodeAsker, hashKey } from "../cache/index.js";
import { type ResourceType, failure, StatusError } from "../kube/index.js";
import { clientName } from "./client-name.js";
import { impersonationOf, takeToken } from "./credentials.js";
import { Gate } from "./rate-limiter.js";
import type { Bearer, Tokens } from "./tokens.js";

/** For all of one request's reviews. The proxy may then wait 4.5 s, and a cached answer is due within 6 s. */
export const PATIENCE_MS = 1_000;
const ANONYMOUS = "anonymous";

/** A caller whose token the cloud has confirmed. */
export interface Visit {
  asker: Asker;
  bearer: Bearer;
  /** On the monotonic clock. */
  patientUntil: number;
  /** The resource, if it was let into a shared view. */
  shared?: ResourceType | undefined;
}

export class Callers {
  private readonly visits = new WeakMap<Asker, Visit>();
  private readonly anonymousGate = new Gate();

  constructor(
    private readonly tokens: Tokens,
    /** Throws unless the request may speak as the node. */
    private readonly guardNode: (message: IncomingMessage) => Promise<void>,
    private readonly isOnline: () => boolean,
  ) {}

  async onSecurePort(message: IncomingMessage): Promise<Asker> {
    const token = takeToken(message);
    if (token) return this.confirm(message, token);
    if (Object.keys(impersonationOf(message)).length > 0) throw new StatusError(failure(401, "Unauthorized"));
    if (this.isOnline()) {
      const leave = this.anonymousGate.enter(sourceOf(message));
      if (!leave)
        throw new StatusError(failure(429, "too many requests with no token; send one, or try again shortly"));
      leave(false);
    }
    return { identity: ANONYMOUS, speaker: "caller", credentials: {}, client: clientOf(message) };
  }

  async onPlainPort(message: IncomingMessage): Promise<Asker> {
    const token = takeToken(message);
    if (token) return this.confirm(message, token);
    await this.guardNode(message);
    const node = nodeAsker(clientOf(message));
    const credentials = impersonationOf(message);
    return Object.keys(credentials).length === 0
      ? node
      : { ...node, identity: hashKey(NODE_IDENTITY, credentials), credentials };
  }

  visitOf(asker: Asker): Visit | undefined {
    return this.visits.get(asker);
  }

  private async confirm(message: IncomingMessage, token: string): Promise<Asker> {
    const patientUntil = performance.now() + PATIENCE_MS;
    const bearer = { token, client: clientOf(message) };
    const user = await this.tokens.userOf(bearer, sourceOf(message), PATIENCE_MS);
    const impersonation = impersonationOf(message);
    const asker: Asker = {
      identity: hashKey(user, impersonation),
      speaker: "caller",
      credentials: { ...impersonation, authorization: `Bearer ${token}` },
      client: bearer.client,
    };
    const visit = { asker, bearer, patientUntil };
    this.visits.set(asker, visit);
    return asker;
  }
}

function clientOf({ headers }: IncomingMessage): string {
  return clientName(headers["user-agent"]);
}

function sourceOf({ socket }: IncomingMessage): string {
  return socket.remoteAddress ?? "";
}
