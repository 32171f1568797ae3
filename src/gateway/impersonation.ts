/** Finds out how the API server lets the gateway act as a node, and tells the gateway's refusals from the node's. */
import { type Clock, SingleFlight, systemClock, USER_AGENT } from "../base/index.js";
import { apiOf, hasStatus } from "../cache/index.js";
import type { Cloud, Headers } from "../cloud/index.js";

/** What a verified certificate says. */
export interface NodeIdentity {
  name: string;
  /** Its organizations. */
  groups: string[];
}

/** The gateway may not act as this node. The API server did nothing, and has said nothing about the node's rights. */
export class NotEnrolled extends Error {}

const REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
/** A refusal is remembered this long, so that a node that keeps asking costs the API server little. */
const REFUSED_MS = 2_000;
/** This is five times the largest fleet that one gateway is sized for. */
const MAX_NODES = 50_000;
/** Each refusal of an impersonation has these words, also in protobuf. The verb may go on, as `impersonate-on:`. */
const REFUSAL = "cannot impersonate";

export class Impersonation {
  private readonly known = new Map<string, { headers: Headers | undefined; at: number }>();
  private readonly reviews = new SingleFlight<Headers | undefined>();
  /** The way that worked last is tried first, so that the audit log does not fill with refusals. */
  private prefersConstrained = false;

  constructor(
    private readonly cloud: Pick<Cloud, "request">,
    private readonly clock: Pick<Clock, "now"> = systemClock,
  ) {}

  /** The headers with which a request has exactly the certificate's identity. Rejects with `NotEnrolled` if none do. */
  async headersFor(node: NodeIdentity): Promise<Headers> {
    const known = this.known.get(keyOf(node));
    const isFresh = known && (known.headers || this.clock.now() - known.at < REFUSED_MS);
    const headers = isFresh ? known.headers : await this.review(node, false);
    if (!headers) throw notEnrolled(node);
    return headers;
  }

  /**
   * Resolves if a 403 with this body is about the node's own rights, and else rejects with `NotEnrolled`. The words
   * alone are no proof: a HEAD has none, and without constrained impersonation the user's name gives no group.
   */
  async confirmRefusal(node: NodeIdentity, used: Headers, body: Buffer): Promise<void> {
    const headers = await this.review(node, true);
    const isSame = headers && "impersonate-group" in headers === "impersonate-group" in used;
    if (!isSame || body.includes(REFUSAL)) throw notEnrolled(node);
  }

  private review(node: NodeIdentity, latest: boolean): Promise<Headers | undefined> {
    const key = keyOf(node);
    const find = async (): Promise<Headers | undefined> => {
      const headers = await this.findHeaders(node);
      if (this.known.size >= MAX_NODES) this.known.clear();
      this.known.set(key, { headers, at: this.clock.now() });
      return headers;
    };
    return this.reviews.join(key, latest, find, () => {});
  }

  /** Constrained impersonation takes the user alone, and adds the nodes' group. The older kind needs every group. */
  private async findHeaders(node: NodeIdentity): Promise<Headers | undefined> {
    const user = { "impersonate-user": `system:node:${node.name}` };
    for (const isConstrained of [this.prefersConstrained, !this.prefersConstrained]) {
      const headers = isConstrained ? user : { ...user, "impersonate-group": node.groups };
      const { username, groups = [] } = await this.identityWith(headers);
      if (username !== user["impersonate-user"] || !node.groups.every((group) => groups.includes(group))) continue;
      this.prefersConstrained = isConstrained;
      return headers;
    }
    return undefined;
  }

  private async identityWith(headers: Headers): Promise<{ username?: string; groups?: string[] }> {
    const asNode: Pick<Cloud, "request"> = {
      request: (request) => this.cloud.request({ ...request, headers: { ...request.headers, ...headers } }),
    };
    const body = { apiVersion: "authentication.k8s.io/v1", kind: "SelfSubjectReview" };
    const call = { verb: "create", resource: "selfsubjectreviews", path: REVIEWS, body } as const;
    try {
      const review = await apiOf(asNode, `${USER_AGENT} gateway`, "gateway")(call, new AbortController().signal);
      return (review as { status: { userInfo: object } }).status.userInfo;
    } catch (error) {
      if (hasStatus(error, 403)) return {};
      throw error;
    }
  }
}

function keyOf({ name, groups }: NodeIdentity): string {
  return JSON.stringify([name, groups]);
}

function notEnrolled({ name, groups }: NodeIdentity): NotEnrolled {
  const others = groups.filter((group) => group !== "system:nodes");
  const also = others.length > 0 ? `, or the groups ${others.join(", ")} of its certificate are not allowed` : "";
  return new NotEnrolled(`the gateway may not act as node ${name}: it is not enrolled${also}`);
}
