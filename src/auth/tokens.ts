/** Which user each bearer token stands for, in the cloud's own words. */
import { LRUCache } from "lru-cache";
import { waitAtMost } from "../base/index.js";
import { nodePrincipal } from "../cache/index.js";
import { asObject, failure, type JsonObject, StatusError } from "../kube/index.js";
import { hashKey, type RecordTable } from "../storage/index.js";
import { type AccountToken, readAccountToken } from "./account-tokens.js";
import { type Claims, claimsOf } from "./credentials.js";
import { type Ask, Decisions, type Grant } from "./decisions.js";
import { RateLimiter } from "./rate-limiter.js";
import type { SelfReviews, Whoami } from "./self-reviews.js";

/** A holder is one pod, or one user outside pods. A pod's older tokens stay valid long after it has stopped using them. */
export const MAX_TOKENS = { all: 4_000, perHolder: 16 };
/** Each erasure costs two pages of flash. The API server itself takes a token for this long after its expiry. */
const ERASURE_GAP_MS = 60_000;
/** These name the token, its pod and its node. They differ between two tokens of one account. */
const PER_TOKEN_EXTRA = "authentication.kubernetes.io/";

/** How long a new token's answer waits for the cloud to say whether the token is for the API server. */
const AUDIENCE_WAIT_MS = 1_000;
/** The audiences that the API server does not accept. Asking about each new token would cost a connection each. */
const FOREIGN_AUDIENCES = { max: 64, ttl: 6 * 3_600_000 };

export interface Bearer {
  token: string;
  client: string;
}

interface TokenGrant extends Grant, Omit<Claims, "subject"> {
  /** A hash. */
  user: string;
  /** The cloud did not name the user, so the token counts as a user of its own. */
  isUnnamed?: true;
}

export class Tokens {
  private readonly decisions: Decisions<TokenGrant>;
  private readonly gate = new RateLimiter();
  /** The cloud's time when the link was last seen up. */
  private onlineAt = -Infinity;
  private erasedAt = -Infinity;
  private clockAskedAt = -Infinity;
  private readonly foreignAudiences = new LRUCache<string, true>(FOREIGN_AUDIENCES);

  constructor(
    private readonly reviews: SelfReviews,
    table: RecordTable,
    private readonly isOnline: () => boolean,
  ) {
    this.decisions = new Decisions({ table, max: MAX_TOKENS, isOnline, isSpent: (grant) => this.hasExpired(grant) });
  }

  /** Throws a 401, 429 or 503. A token that is known waits no longer than `timeoutMs` for the cloud. */
  async userOf(bearer: Bearer, source: string, timeoutMs: number): Promise<string> {
    const key = keyOf(bearer);
    let decision = await this.decisions.recall(key);
    if (decision.kind === "granted") {
      decision = await this.decisions.decide(key, this.question(bearer), timeoutMs);
    } else if (decision.kind === "unknown" && this.isOnline()) {
      const leave = this.decisions.isAsking(key) ? () => {} : this.gate.enter(source);
      if (!leave) throw new StatusError(failure(429, "too many tokens that Edge Hub does not know; try again shortly"));
      try {
        decision = await this.decisions.decide(key, this.question(bearer));
      } finally {
        leave(decision.kind === "granted");
      }
    }
    if (decision.kind === "granted") return decision.grant.user;
    if (decision.kind === "refused") throw new StatusError(failure(401, "Unauthorized"));
    throw new StatusError(failure(503, "Edge Hub does not know this token, and the cloud cannot be asked about it"));
  }

  /**
   * Records a token that the cloud has just issued, as its first use may come when the link is down. `isForServer` says
   * that its request named no audience. It resolves when the record is on disk.
   */
  async issued(token: string, isForServer: boolean): Promise<void> {
    const bearer = { token, client: "edgehub" };
    const account = readAccountToken(token);
    const grant = account && grantOf(token, { kind: "named", user: account.user });
    const audiences = JSON.stringify(account?.audiences);
    // A token for another audience opens nothing here, but a TokenReview may ask about it.
    if (grant) await this.decisions.assume(isForServer ? keyOf(bearer) : issuedKey(token), grant);
    if (!isForServer && this.foreignAudiences.has(audiences)) return;
    const deciding = this.decisions.decide(keyOf(bearer), this.question(bearer, grant)).then(({ kind }) => {
      if (kind === "refused" && !isForServer) this.foreignAudiences.set(audiences, true);
    });
    if (!isForServer || !grant) await waitAtMost(AUDIENCE_WAIT_MS, deciding);
  }

  /** What a TokenReview for these `audiences` would find. Nothing unless the hub knows that it would pass. */
  async review(token: string, audiences: string[]): Promise<AccountToken | undefined> {
    const account = readAccountToken(token);
    if (!account) return undefined;
    const keys = audiences.length > 0 ? [keyOf({ token }), issuedKey(token)] : [keyOf({ token })];
    const accepted =
      audiences.length > 0 ? audiences.filter((each) => account.audiences.includes(each)) : account.audiences;
    for (const key of accepted.length > 0 ? keys : []) {
      const decision = await this.decisions.recall(key);
      if (decision.kind === "granted" && decision.grant.user === hashUser(account.user))
        return { user: account.user, audiences: accepted };
    }
    return undefined;
  }

  /** The result aborts if the token goes bad before `finished`. */
  hold(bearer: Bearer, finished: AbortSignal): AbortSignal {
    return this.decisions.hold(keyOf(bearer), this.question(bearer), finished);
  }

  /** The cloud answered 401 to one of its requests. Resolves when it has been asked about the token. */
  doubt(bearer: Bearer): Promise<void> {
    const doubted = keyOf(bearer);
    return this.decisions.recheck(
      (_, key) => key === doubted,
      () => this.question(bearer),
    );
  }

  /** Each pod's UID by `namespace/name`, or nothing for one that is gone. */
  async podsChanged(pods: ReadonlyMap<string, { uid: string } | undefined>): Promise<void> {
    await this.decisions.forget(
      ({ pod }) => pod !== undefined && pods.has(pod.key) && pods.get(pod.key)?.uid !== pod.uid,
    );
  }

  /**
   * Tokens expire only while the link is up, and are then erased. So the disk holds those that were good when it
   * went down, and no clock is needed offline.
   */
  async upkeep(linkIsUp: boolean): Promise<void> {
    this.decisions.renewHeld();
    // The node's own clock may be years ahead, which would erase every token.
    if (linkIsUp && this.reviews.knowsCloudTime) this.onlineAt = this.reviews.cloudNow();
    else if (linkIsUp) await this.askForTheTime();
    if (linkIsUp && performance.now() - this.erasedAt < ERASURE_GAP_MS) return;
    const erased = await this.decisions.forget((grant) => this.hasExpired(grant));
    if (erased.length > 0) this.erasedAt = performance.now();
  }

  private hasExpired({ expiresAt = Infinity }: TokenGrant): boolean {
    return expiresAt <= this.onlineAt;
  }

  private async askForTheTime(): Promise<void> {
    if (performance.now() - this.clockAskedAt < ERASURE_GAP_MS || (await this.decisions.isEmpty())) return;
    this.clockAskedAt = performance.now();
    this.reviews.whoami(nodePrincipal("edgehub")).catch(() => {});
  }

  /** `implied` is the grant if the cloud accepts the token and does not name its user. */
  private question({ token, client }: Bearer, implied?: TokenGrant): Ask<TokenGrant> {
    const who = { credentialMode: "caller", credentials: { authorization: `Bearer ${token}` }, client } as const;
    return async (known) => {
      let said = await this.reviews.whoami(who);
      // A server that is starting, or has lost its etcd, rejects good tokens.
      if (said.kind === "rejected" && known) said = await this.reviews.whoami({ ...who, requireReady: true });
      // The server allows a minute's grace, which must not become a whole outage.
      if (said.kind === "rejected" || (claimsOf(token).expiresAt ?? Infinity) <= this.reviews.cloudNow())
        return undefined;
      // Under another user, the token would lose all that it has read.
      if (known && (said.kind === "unnamed" || known.isUnnamed)) return known;
      return (said.kind === "unnamed" && implied) || grantOf(token, said);
    };
  }
}

function grantOf(token: string, said: Exclude<Whoami, { kind: "rejected" }>): TokenGrant {
  const { subject, ...claims } = claimsOf(token);
  if (said.kind === "unnamed")
    return { ...claims, user: hashKey("unnamed", token), holder: hashKey(subject, claims.pod?.uid), isUnnamed: true };
  const user = hashUser(said.user);
  return { ...claims, user, holder: hashKey(user, claims.pod?.uid) };
}

function keyOf({ token }: Pick<Bearer, "token">): string {
  return hashKey("token", token);
}

function issuedKey(token: string): string {
  return hashKey("issued", token);
}

/** Other extras, such as a token's scopes, can narrow its rights, and so are part of who it is. */
function hashUser({ username, uid, groups, extra }: JsonObject): string {
  const extras = Object.entries(asObject(extra)).filter(([name]) => !name.startsWith(PER_TOKEN_EXTRA));
  extras.sort(([a], [b]) => (a < b ? -1 : 1));
  return hashKey("user", username, uid ?? "", Array.isArray(groups) ? [...groups].sort() : [], extras);
}
