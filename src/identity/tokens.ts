/** Which user each bearer token stands for, in the cloud's own words. */
import type { Shelf } from "../cache/shelf.js";
import { hashKey } from "../cache/view-record.js";
import { asObject, type JsonObject } from "../kube/json-text.js";
import { failure, StatusError } from "../kube/status.js";
import { type Claims, claimsOf } from "./credentials.js";
import { type Ask, Decisions, type Grant } from "./decisions.js";
import { Gate } from "./gate.js";
import type { SelfReviews } from "./self-reviews.js";

/** A holder is one pod, or one user outside pods. A pod's older tokens stay valid long after it has stopped using them. */
export const MOST_TOKENS = { all: 4_000, perHolder: 16 };
/** Each erasure costs two pages of flash. The API server itself takes a token for this long after its expiry. */
const ERASURE_GAP_MS = 60_000;
/** These name the token, its pod and its node. They differ between two tokens of one account. */
const PER_TOKEN_EXTRA = "authentication.kubernetes.io/";

export interface Bearer {
  token: string;
  client: string;
}

interface TokenGrant extends Grant, Omit<Claims, "subject"> {
  /** A hash. */
  user: string;
}

export class Tokens {
  private readonly decisions: Decisions<TokenGrant>;
  private readonly gate = new Gate();
  /** The cloud's time when the link was last seen up. */
  private onlineAt = -Infinity;
  private erasedAt = -Infinity;

  constructor(
    private readonly reviews: SelfReviews,
    shelf: Shelf,
    private readonly isOnline: () => boolean,
  ) {
    this.decisions = new Decisions({ shelf, most: MOST_TOKENS, isOnline, isSpent: (grant) => this.hasExpired(grant) });
  }

  /** Throws a 401, 429 or 503. A token that is known waits no longer than `patienceMs` for the cloud. */
  async userOf(bearer: Bearer, source: string, patienceMs: number): Promise<string> {
    const key = keyOf(bearer);
    let decision = await this.decisions.recall(key);
    if (decision.is === "granted") {
      decision = await this.decisions.decide(key, this.question(bearer), patienceMs);
    } else if (decision.is === "unknown" && this.isOnline()) {
      const leave = this.decisions.isAsking(key) ? () => {} : this.gate.enter(source);
      if (!leave) throw new StatusError(failure(429, "too many tokens that Edge Hub does not know; try again shortly"));
      try {
        decision = await this.decisions.decide(key, this.question(bearer));
      } finally {
        leave(decision.is === "granted");
      }
    }
    if (decision.is === "granted") return decision.grant.user;
    if (decision.is === "refused") throw new StatusError(failure(401, "Unauthorized"));
    throw new StatusError(failure(503, "Edge Hub does not know this token, and the cloud cannot be asked about it"));
  }

  /** Confirms a token before its first use, which may come when the link is down or the gate is crowded. */
  async introduce(bearer: Bearer): Promise<void> {
    await this.decisions.decide(keyOf(bearer), this.question(bearer));
  }

  /** The result aborts if the token goes bad before `finished`. */
  hold(bearer: Bearer, finished: AbortSignal): AbortSignal {
    return this.decisions.hold(keyOf(bearer), this.question(bearer), finished);
  }

  /** The cloud answered 401 to one of its requests. */
  async doubt(bearer: Bearer): Promise<void> {
    const doubted = keyOf(bearer);
    const forgotten = await this.decisions.forget((_, key) => key === doubted);
    if (forgotten.length > 0) await this.introduce(bearer);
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
    if (linkIsUp) this.onlineAt = this.reviews.cloudNow();
    if (linkIsUp && performance.now() - this.erasedAt < ERASURE_GAP_MS) return;
    const erased = await this.decisions.forget((grant) => this.hasExpired(grant));
    if (erased.length > 0) this.erasedAt = performance.now();
  }

  private hasExpired({ expiresAt = Infinity }: TokenGrant): boolean {
    return expiresAt <= this.onlineAt;
  }

  private question({ token, client }: Bearer): Ask<TokenGrant> {
    return async () => {
      const said = await this.reviews.whoami({
        speaker: "caller",
        credentials: { authorization: `Bearer ${token}` },
        client,
      });
      const { subject, ...claims } = claimsOf(token);
      // The server allows a minute's grace, which must not become a whole outage.
      if (said.is === "rejected" || (claims.expiresAt ?? Infinity) <= this.reviews.cloudNow()) return undefined;
      const user = said.is === "named" ? hashUser(said.user) : hashKey("unnamed", token);
      return { ...claims, user, holder: hashKey(said.is === "named" ? user : subject, claims.pod?.uid) };
    };
  }
}

function keyOf({ token }: Bearer): string {
  return hashKey("token", token);
}

/** Other extras, such as a token's scopes, can narrow its rights, and so are part of who it is. */
function hashUser({ username, uid, groups, extra }: JsonObject): string {
  const extras = Object.entries(asObject(extra)).filter(([name]) => !name.startsWith(PER_TOKEN_EXTRA));
  extras.sort(([a], [b]) => (a < b ? -1 : 1));
  return hashKey("user", username, uid ?? "", Array.isArray(groups) ? [...groups].sort() : [], extras);
}
