import https from "node:https";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, type Json } from "./client.js";
import type { ControlPlane } from "./control-plane.js";
import type { Target } from "./kubeconfig.js";
import { until } from "./until.js";

/** Which requests get 429, in the words of an RBAC rule. `{}` is every request. */
export interface ThrottledRequests {
  verbs?: string[];
  /** Of any API group, such as "services" or "serviceaccounts/token". */
  resources?: string[];
  /** Such as "/readyz". */
  nonResourceURLs?: string[];
  /** The callers' group. It is `system:nodes` unless given. */
  group?: string;
}

const API_VERSION = "flowcontrol.apiserver.k8s.io/v1";
const EVENTS = "/api/v1/namespaces/default/events";
const RETRY_MS = 20;
let throttles = 0;

/**
 * Makes the real API server answer 429 to these requests, by priority and fairness: they share one seat, and an
 * upload that never ends takes it. Open watches go on. Resolves once it holds, and `release` once it no longer does.
 */
export async function throttle(cp: ControlPlane, requests: ThrottledRequests = {}) {
  const name = `lab-throttle-${++throttles}`;
  const uploader = await cp.nodeTarget(name);
  const probe = () => new Client(uploader).request("POST", EVENTS, { body: {} });
  const level = await cp.admin.create(priorityLevel(name));
  const schema = await cp.admin.create(flowSchema(name, requests));
  const applies = async () => (await probe()).headers["x-kubernetes-pf-flowschema-uid"] === schema.metadata.uid;
  await until(applies, "the FlowSchema to apply");
  const released = new AbortController();
  await new Promise<void>((seated) => void keepUploading(uploader, seated, released.signal));
  await until(async () => (await probe()).status === 429, "the API server to answer 429");
  return {
    async release(): Promise<void> {
      if (released.signal.aborted) return;
      released.abort();
      await cp.admin.delete(schema);
      await until(async () => !(await applies()), "the FlowSchema to go");
      await cp.admin.delete(level);
    },
  };
}

/** The server ends a request after a minute, so the upload starts again. "100 Continue" shows that it has the seat. */
async function keepUploading({ url, ca, cert, key }: Target, seated: () => void, signal: AbortSignal): Promise<void> {
  const headers = { "content-type": "application/json", "content-length": 2, expect: "100-continue" };
  while (!signal.aborted) {
    const upload = https.request(url + EVENTS, { method: "POST", headers, ca, cert, key, agent: false, signal });
    upload.on("continue", seated).on("response", () => upload.destroy());
    await new Promise((resolve) => upload.on("error", () => {}).on("close", resolve));
    await sleep(RETRY_MS, undefined, { ref: false });
  }
}

function priorityLevel(name: string): Json {
  const limited = { nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: { type: "Reject" } };
  return {
    apiVersion: API_VERSION,
    kind: "PriorityLevelConfiguration",
    metadata: { name },
    spec: { type: "Limited", limited },
  };
}

function flowSchema(name: string, requests: ThrottledRequests): Json {
  const { verbs = ["*"], group = "system:nodes" } = requests;
  const { resources, nonResourceURLs } =
    requests.resources || requests.nonResourceURLs ? requests : { resources: ["*"], nonResourceURLs: ["*"] };
  const anywhere = { apiGroups: ["*"], clusterScope: true, namespaces: ["*"] };
  const rules = [
    {
      subjects: [{ kind: "Group", group: { name: group } }],
      resourceRules: resources && [{ ...anywhere, verbs, resources }],
      nonResourceRules: nonResourceURLs && [{ verbs, nonResourceURLs }],
    },
    {
      subjects: [{ kind: "User", user: { name: `system:node:${name}` } }],
      resourceRules: [{ ...anywhere, verbs: ["create"], resources: ["events"] }],
    },
  ];
  // The lowest number wins. 2 is the server's own schema for health probes, and a tie goes to the first name.
  const spec = { matchingPrecedence: 2, priorityLevelConfiguration: { name }, rules };
  return { apiVersion: API_VERSION, kind: "FlowSchema", metadata: { name }, spec };
}
