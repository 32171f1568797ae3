import { LRUCache } from "lru-cache";
import { claimsOf } from "../auth/index.js";
import { UpstreamStatusError } from "../cache/index.js";
import { isForObjects, type Middleware, type RequestContext, statusOf } from "../proxy/index.js";
import { hashKey, type RecordTable } from "../storage/index.js";

/** This is several accounts for each pod of the largest node. A record has no value. */
export const API_USER_BOUNDS = { entries: 1_000, bytes: 1 };
const ACCOUNT_PREFIX = "system:serviceaccount:";

interface ApiUser {
  /** As `namespace/name`. Empty for a caller that is not a service account. */
  account: string;
  lastRead?: "answered" | "failed";
}

/** Notes which service accounts use the hub. Those whose reads were answered are kept on disk. */
export class ApiUsers {
  private readonly byIdentity = new LRUCache<string, ApiUser>({ max: API_USER_BOUNDS.entries });

  constructor(private readonly table: RecordTable) {}

  readonly middleware: Middleware = (context, next) => {
    const user = this.userOf(context);
    if (!user?.account || user.lastRead === "answered") return next(context);
    const isCacheable = context.request.kind === "document" || isForObjects(context);
    if (context.message.method !== "GET" || !isCacheable) return next(context);
    const note = (status: number): void => {
      if (user.lastRead === "answered") return;
      user.lastRead = status < 500 ? "answered" : "failed";
      if (status < 500) void this.keep(user.account);
    };
    return next(context).then(
      (response) => {
        note(statusOf(response));
        return response;
      },
      (error) => {
        note(error instanceof UpstreamStatusError ? error.status : 503);
        throw error;
      },
    );
  };

  /** The accounts that have sent a request since the hub started, each with whether all its reads failed. */
  current(): Map<string, { hasOnlyFailed: boolean }> {
    const users = [...this.byIdentity.values()];
    return new Map(users.map(({ account, lastRead }) => [account, { hasOnlyFailed: lastRead === "failed" }]));
  }

  /** Whether the hub has ever answered a read by this account. */
  hasRead(account: string): Promise<boolean> {
    return this.table.has(hashKey(account));
  }

  private userOf({ principal: { identity, credentials } }: RequestContext): ApiUser | undefined {
    if (!credentials.authorization) return undefined;
    let user = this.byIdentity.get(identity);
    if (!user) {
      // The port has confirmed the token, so its claims are true.
      const { subject } = claimsOf(String(credentials.authorization));
      user = {
        account: subject.startsWith(ACCOUNT_PREFIX) ? subject.slice(ACCOUNT_PREFIX.length).replace(":", "/") : "",
      };
      this.byIdentity.set(identity, user);
    }
    return user;
  }

  private async keep(account: string): Promise<void> {
    if (!(await this.hasRead(account))) await this.table.put(hashKey(account), Buffer.alloc(0));
  }
}
