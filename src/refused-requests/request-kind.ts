/** Describes a request in words that any local user may read. */
import { claimsOf, clientOf } from "../auth/index.js";
import { NODE_IDENTITY, type Principal } from "../cache/index.js";
import { type ApiRequest, groupResource } from "../kube/index.js";
import type { OwnFailure } from "../proxy/index.js";
import type { RequestKind } from "./record.js";

/** Anything else in a resource's place could be text that the client did not mean to publish. */
const RESOURCE = /^[a-z0-9.-]{1,120}(\/[a-z]{1,30})?$/;
const HEALTH_PATH = /^\/(healthz|livez|readyz)\b/;
const SERVICE_ACCOUNT = /^system:serviceaccount:[a-z0-9:.-]{1,320}$/;
const HASH_DIGITS = 8;

export function kindOf({ message, request, principal }: OwnFailure, nodeName: string): RequestKind {
  const isApiVerb = request.kind === "resource" && request.verb !== "other";
  return {
    client: principal?.client ?? clientOf(message),
    identity: identityOf(principal, nodeName),
    verb: isApiVerb ? request.verb : (message.method ?? "").toLowerCase(),
    resource: resourceOf(request) ?? HEALTH_PATH.exec(message.url ?? "")?.[0] ?? "(other)",
  };
}

function identityOf(principal: Principal | undefined, nodeName: string): string {
  if (!principal) return "(unknown token)";
  const { identity, credentialMode, credentials } = principal;
  if (identity === NODE_IDENTITY) return `system:node:${nodeName}`;
  if (credentialMode === "caller" && !credentials.authorization) return "system:anonymous";
  // The cloud has accepted the token, so its claims are true.
  const { subject } = claimsOf(String(credentials.authorization));
  return SERVICE_ACCOUNT.test(subject) ? subject : `user-${identity.slice(0, HASH_DIGITS)}`;
}

function resourceOf(request: ApiRequest): string | undefined {
  if (request.kind === "document") return `/${request.path.split("/")[1]}`;
  if (request.kind !== "resource") return undefined;
  const [subresource] = request.subresource.split("/");
  const resource = groupResource(request) + (subresource ? `/${subresource}` : "");
  return RESOURCE.test(resource) ? resource : undefined;
}
