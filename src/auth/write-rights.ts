/**
 * Learns while online who may write this node's Node and pods, because a plugin's first write may come offline.
 *
 * One SelfSubjectRulesReview shows that most callers may write neither. It is only a hint, so each right that it
 * suggests is confirmed by an access review.
 */
import { LRUCache } from "lru-cache";
import { waitAtMost } from "../base/index.js";
import { NODE_IDENTITY, type Principal } from "../cache/index.js";
import type { ResourceRequest } from "../kube/index.js";
import {
  cloudStatusOf,
  type Handler,
  type Middleware,
  type ProxyResponse,
  type RequestContext,
} from "../proxy/index.js";
import { accountOf } from "./accounts.js";
import { REVIEW_WAIT_MS } from "./callers.js";
import { TRUST_MS } from "./decisions.js";
import type { Rights } from "./rights.js";
import { type Attributes, covers, type Rule, type SelfReviews } from "./self-reviews.js";

/** How often a caller's rights are reviewed: while it requests Nodes or pods, and otherwise. Each costs link bytes. */
const INTERVAL_MS = { active: TRUST_MS, idle: 6 * 3_600_000 };
/** The pause after reviews that got no verdict. */
const RETRY_MS = 5_000;
/** A caller that is skipped is reviewed at its next request. */
const MAX_IN_FLIGHT = 32;
/** Forgetting that a caller was reviewed only costs another review. */
const MAX_REMEMBERED = 2_000;
/** Bounds the reviews for a role that names single pods. */
const MAX_NAMED_PODS = 16;

type Scope = Pick<Attributes, "namespace" | "name">;
type Action = Omit<Attributes, keyof Scope>;

const ACTIONS: Action[] = ["nodes", "pods"].flatMap((resource) =>
  ["", "status"].flatMap((subresource) =>
    ["patch", "update"].map((verb) => ({ verb, group: "", version: "v1", resource, subresource })),
  ),
);

export interface WriteRightsOptions {
  nodeName: string;
  reviews: SelfReviews;
  rights: Rights;
  /** Whether the principal has sent a token that the cloud confirmed. */
  isCaller(principal: Principal): boolean;
  mayAsk(): boolean;
}

export class WriteRights {
  private readonly reviewed = new LRUCache<string, true>({ max: MAX_REMEMBERED, ttl: INTERVAL_MS.idle });
  private inFlight = 0;

  constructor(private readonly options: WriteRightsOptions) {}

  /** Answers from the stored decisions, however old. The request must be for one of this node's own objects. */
  async wasAllowed(principal: Principal, request: ResourceRequest): Promise<boolean> {
    // Kubernetes gives every node these rights.
    if (principal.identity === NODE_IDENTITY) return request.resource !== "pods" || request.subresource === "status";
    const exact = attributesOf(request);
    for (const scope of this.scopesOf(exact, exact.namespace, [exact.name]))
      if (await this.options.rights.wasAllowed(principal, { ...exact, ...scope })) return true;
    return false;
  }

  /** Reviews the account of a new token. A network plugin may not use it until the next pod starts. */
  noteToken(principal: Principal): void {
    void this.reviewIfDue(principal, "", "idle");
  }

  readonly middleware: Middleware = (context, next) => {
    const { principal, request } = context;
    if (!this.options.isCaller(principal) || !context.cache.isPersistent) return next(context);
    const isRelevant = request.kind === "resource" && !request.group && ["nodes", "pods"].includes(request.resource);
    if (isRelevant && request.verb !== "watch") return this.answerAndReview({ ...context, request }, next);
    void this.reviewIfDue(principal, isRelevant ? request.namespace : "", "idle");
    return next(context);
  };

  /** The response waits briefly for the reviews, so that they are on disk if an outage begins just after it. */
  private async answerAndReview(context: RequestContext<ResourceRequest>, next: Handler): Promise<ProxyResponse> {
    const { principal, request } = context;
    const { rights, nodeName } = this.options;
    const reviewing = this.reviewIfDue(principal, request.namespace, "active");
    const [answer] = await Promise.all([next(context), reviewing && waitAtMost(REVIEW_WAIT_MS, reviewing)]);
    const status = cloudStatusOf(answer);
    const isWrite = ACTIONS.some(
      ({ verb, subresource }) => verb === request.verb && subresource === request.subresource,
    );
    if (!isWrite || (request.resource === "nodes" && request.name !== nodeName)) return answer;
    if (status === 403) await waitAtMost(REVIEW_WAIT_MS, rights.recheck(principal, request));
    if (status === 200 && !(await this.wasAllowed(principal, request)))
      await rights.assume(principal, attributesOf(request));
    return answer;
  }

  /** An empty `namespace` stands for the caller's own. The result never rejects. */
  private reviewIfDue(principal: Principal, namespace: string, pace: "active" | "idle"): Promise<void> | undefined {
    const keyAt = (each: string): string => `${each} ${principal.identity} ${namespace}`;
    if (this.reviewed.has(keyAt(pace)) || this.inFlight >= MAX_IN_FLIGHT || !this.options.mayAsk()) return undefined;
    const pause = (ms?: number): void => {
      for (const each of [pace, "idle"] as const)
        this.reviewed.set(keyAt(each), true, { ttl: ms ?? INTERVAL_MS[each] });
    };
    pause();
    this.inFlight++;
    return this.review(principal, namespace || accountOf(principal)?.namespace || "default")
      .catch(() => pause(RETRY_MS))
      .finally(() => this.inFlight--);
  }

  private async review(principal: Principal, namespace: string): Promise<void> {
    const { reviews, rights } = this.options;
    // A starting server lists no rules.
    const rules = await reviews.rules({ ...principal, requireReady: true }, namespace);
    const rulesFor = (action: Action): Rule[] => rules?.filter((rule) => covers(rule, action)) ?? [{}];
    const confirm = async (action: Action): Promise<void> => {
      const names = rulesFor(action).flatMap(({ resourceNames = [] }) => resourceNames);
      for (const scope of this.scopesOf(action, namespace, names.slice(0, MAX_NAMED_PODS))) {
        const verdict = await rights.decide(principal, { ...action, ...scope });
        if (verdict === "unknown") throw new Error("an access review got no verdict");
        if (verdict === "granted" && !scope.name) return;
      }
    };
    await Promise.all([
      rights.recheckEach(principal, (held) => rulesFor(held).length === 0),
      ...ACTIONS.filter((action) => rulesFor(action).length > 0).map(confirm),
    ]);
  }

  /** The scopes in which a right may be held, widest first. */
  private scopesOf({ resource }: Action, namespace: string, podNames: string[]): Scope[] {
    if (resource !== "pods") return [{ namespace: "", name: this.options.nodeName }];
    return [{ namespace: "", name: "" }, ...["", ...podNames].map((name) => ({ namespace, name }))];
  }
}

function attributesOf({ verb, group, version, resource, subresource, namespace, name }: ResourceRequest): Attributes {
  return { verb, group, version, resource, subresource, namespace, name };
}
