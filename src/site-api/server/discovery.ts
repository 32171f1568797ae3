/** What kubectl and k9s ask before their real request: discovery, the version, and their own rights. */
import type { IncomingMessage } from "node:http";
import {
  apiVersionOf,
  discoveryPath,
  editable,
  encodingOfContentType,
  OBJECT,
  openEnvelope,
  type ResourceRequest,
} from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import { readBody } from "../../proxy/index.js";
import { ROLE_PREFIX } from "../contract.js";
import { KINDS, type Kind, PODS } from "../objects/kinds.js";
import type { Caller } from "./access.js";
import { denialOf, POD_ACTIONS } from "./rights.js";

const MAX_REVIEW_BYTES = 16 * 1024;
const REVIEW = {
  attributes: ["resourceAttributes", 1],
  verb: ["verb", 2],
  group: ["group", 3],
  resource: ["resource", 5],
  subresource: ["subresource", 6],
} as const;

/** Undefined for a path that has none, such as OpenAPI's. */
export function discoveryDocument(path: string): object | undefined {
  const groups = KINDS.filter(({ group }) => group).map((kind) => {
    const version = { groupVersion: apiVersionOf(kind), version: kind.version };
    return { name: kind.group, versions: [version], preferredVersion: version };
  });
  if (path === "/api") return { kind: "APIVersions", versions: ["v1"], serverAddressByClientCIDRs: [] };
  if (path === "/apis") return { kind: "APIGroupList", apiVersion: "v1", groups };
  const group = groups.find(({ name }) => path === `/apis/${name}`);
  if (group) return { kind: "APIGroup", apiVersion: "v1", ...group };
  const kinds = KINDS.filter((kind) => path === discoveryPath(kind));
  return (
    kinds[0] && {
      kind: "APIResourceList",
      apiVersion: "v1",
      groupVersion: apiVersionOf(kinds[0]),
      resources: kinds.flatMap(resourcesOf),
    }
  );
}

/** The node's version of Kubernetes stands in for the API server's. */
export function versionDocument(kubeletVersion: string | undefined): object {
  const [release = "v0.0.0", major = "0", minor = "0"] = /^v(\d+)\.(\d+)\.\d+/.exec(kubeletVersion ?? "") ?? [];
  return { major, minor, gitVersion: `${release}+edgehub` };
}

/** Answers `kubectl auth can-i` and `whoami`. Undefined if the request is neither. */
export async function review(
  caller: Caller,
  request: ResourceRequest,
  message: IncomingMessage,
): Promise<object | undefined> {
  const asked = `${request.verb} ${request.resource}.${request.group}`;
  const common = { apiVersion: apiVersionOf(request), metadata: {} };
  if (asked === "create selfsubjectreviews.authentication.k8s.io") {
    const userInfo = { username: caller.user, groups: [ROLE_PREFIX + caller.role] };
    return { kind: "SelfSubjectReview", ...common, status: { userInfo } };
  }
  if (asked !== "create selfsubjectaccessreviews.authorization.k8s.io") return undefined;
  let bytes = 0;
  const body = await readBody(message, (more) => {
    bytes += more;
    if (bytes > MAX_REVIEW_BYTES) refuse(413, `a review may have ${MAX_REVIEW_BYTES} bytes`);
  });
  const encoding = encodingOfContentType(message.headers["content-type"]) ?? "json";
  const sent = editable(encoding === "json" ? body : openEnvelope(body).raw, encoding)
    .message(OBJECT.spec)
    .message(REVIEW.attributes);
  const [verb = "", group = "", resource = "", subresource = ""] = [
    REVIEW.verb,
    REVIEW.group,
    REVIEW.resource,
    REVIEW.subresource,
  ].map((field) => sent.string(field));
  const reason = denialOf(caller, { verb, group, resource, subresource });
  return { kind: "SelfSubjectAccessReview", ...common, spec: {}, status: { allowed: reason === undefined, reason } };
}

function resourcesOf(type: Kind): object[] {
  const { resource: name, kind, shortNames } = type;
  const [namespaced, categories] = [kind !== "Node", kind === "Pod" || kind === "Service" ? ["all"] : undefined];
  const subresource = (part: string, verbs: string[]): object => ({
    name: `${name}/${part}`,
    singularName: "",
    namespaced,
    kind,
    verbs,
  });
  return [
    {
      name,
      singularName: kind.toLowerCase(),
      namespaced,
      kind,
      verbs: ["get", "list", "watch"],
      shortNames,
      categories,
    },
    ...(type === PODS
      ? [subresource("log", ["get"]), ...POD_ACTIONS.map((part) => subresource(part, ["create", "get"]))]
      : []),
  ];
}
