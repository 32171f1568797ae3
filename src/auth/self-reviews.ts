/**
 * Sends SelfSubjectReviews, and reviews of a caller's access and rules. They use the caller's credentials, so the node
 * needs no right for them.
 */
import { decompressedStream, type Principal, readAll } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { asObject, JSON_TYPE, type JsonObject, parseObject } from "../kube/index.js";

/** This is long enough for a new connection on a slow link. A dead link fails sooner by itself. */
const REVIEW_TIMEOUT_MS = 30_000;

type Requester = Pick<Principal, "credentialMode" | "credentials" | "client" | "requireReady">;

export interface Attributes {
  verb: string;
  group: string;
  version: string;
  resource: string;
  subresource?: string;
  namespace: string;
  name: string;
}

/** One rule of a SelfSubjectRulesReview. */
export type Rule = Partial<Record<"verbs" | "apiGroups" | "resources" | "resourceNames", string[]>>;

/** Whether the rule names this action, for some objects or for all. */
export function covers(
  { verbs, apiGroups, resources }: Rule,
  { verb, group, resource, subresource }: Omit<Attributes, "namespace" | "name">,
): boolean {
  const has = (listed: string[] | undefined, ...wanted: string[]): boolean =>
    listed?.some((each) => each === "*" || wanted.includes(each)) ?? false;
  const spellings = subresource ? [`${resource}/${subresource}`, `*/${subresource}`] : [resource];
  return has(verbs, verb) && has(apiGroups, group) && has(resources, ...spellings);
}

/** `unnamed` means that the token passed authentication, but the server is older than 1.28 or refused the review. */
export type Whoami = { kind: "named"; user: JsonObject } | { kind: "unnamed" } | { kind: "rejected" };

/** Each review rejects when the cloud gives no verdict. */
export class SelfReviews {
  private clock: { cloud: number; monotonic: number } | undefined;

  constructor(
    private readonly cloud: Pick<Cloud, "request">,
    private readonly userAgent: string,
  ) {}

  /** The cloud's time, from the `Date` of its last response. An edge node's own clock is often wrong. */
  cloudNow(): number {
    return this.clock ? this.clock.cloud + performance.now() - this.clock.monotonic : Date.now();
  }

  get knowsCloudTime(): boolean {
    return this.clock !== undefined;
  }

  async whoami(requester: Requester): Promise<Whoami> {
    const { code, status, isThrottled } = await this.post(
      requester,
      "authentication.k8s.io",
      "SelfSubjectReview",
      undefined,
    );
    if (code === 401) return { kind: "rejected" };
    if (code === 403 || code === 404 || isThrottled) return { kind: "unnamed" };
    const user = asObject(status.userInfo);
    if (!user.username) throw new Error(`a SelfSubjectReview got ${code}, and no user`);
    return user.username === "system:anonymous" ? { kind: "rejected" } : { kind: "named", user };
  }

  async may(requester: Requester, resourceAttributes: Attributes): Promise<boolean> {
    const spec = { resourceAttributes };
    const { code, status } = await this.post(requester, "authorization.k8s.io", "SelfSubjectAccessReview", spec);
    if (code === 403) return false;
    if (code >= 300) throw new Error(`a SelfSubjectAccessReview got ${code}`);
    return status.allowed === true;
  }

  /** What the requester may do in a namespace. Undefined if an authorizer cannot list that. */
  async rules(requester: Requester, namespace: string): Promise<Rule[] | undefined> {
    const { code, status } = await this.post(requester, "authorization.k8s.io", "SelfSubjectRulesReview", {
      namespace,
    });
    if (code >= 300 && code !== 403) throw new Error(`a SelfSubjectRulesReview got ${code}`);
    return code === 403 || status.incomplete ? undefined : ((status.resourceRules ?? []) as Rule[]);
  }

  private async post(
    { credentialMode, credentials, client, requireReady }: Requester,
    group: string,
    kind: string,
    spec: object | undefined,
  ): Promise<{ code: number; status: JsonObject; isThrottled: boolean }> {
    const resource = `${kind.toLowerCase()}s`;
    const body = Buffer.from(JSON.stringify({ apiVersion: `${group}/v1`, kind, spec }));
    const response = await this.cloud.request({
      credentialMode,
      method: "POST",
      path: `/apis/${group}/v1/${resource}`,
      headers: {
        ...credentials,
        accept: JSON_TYPE,
        "content-type": JSON_TYPE,
        "content-length": String(body.length),
        "user-agent": this.userAgent,
      },
      body,
      requireReady,
      signal: AbortSignal.timeout(REVIEW_TIMEOUT_MS),
      account: { client, resource: `${resource}.${group}`, verb: "create" },
    });
    const cloud = Date.parse(String(response.headers.date));
    if (cloud) this.clock = { cloud, monotonic: performance.now() };
    const answer = await readAll(decompressedStream(response));
    const code = response.status;
    // API Priority and Fairness runs after authentication. A 429 from anything else says nothing about the token.
    const isThrottled = code === 429 && response.headers["x-kubernetes-pf-flowschema-uid"] !== undefined;
    return { code, isThrottled, status: code < 300 ? asObject(parseObject(answer).status) : {} };
  }
}
