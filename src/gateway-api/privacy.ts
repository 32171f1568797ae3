/**
 * Decides what may be compressed, and with what. If a secret is compressed together with bytes that someone else
 * chooses, the length shows how much of it they guessed.
 */
import type { CredentialMode, Headers } from "../cloud/index.js";
import { type ApiRequest, groupResource, parseRequest } from "../kube/index.js";

/**
 * - `objects`: the heads and the bodies are compressed.
 * - `token`: the same, but the token in the answer is sent apart, as it is.
 * - `secret`: only the heads are. Even one Secret has labels that someone may set who may not read it.
 * - `opaque`: nothing is. Logs and proxied requests may hold anything.
 */
export type Content = "objects" | "token" | "secret" | "opaque";

const OBJECT_SUBRESOURCES = new Set(["", "status", "scale", "binding", "eviction", "approval", "finalize", "resize"]);

const HEALTH_PATH = /^\/(healthz|livez|readyz)$/;

export function contentOf(method: string, path: string, request = parseRequest(method, path)): Content {
  if (HEALTH_PATH.test(path)) return "objects";
  // OpenAPI is large, and the API server compresses it.
  if (request.kind === "document") return request.path.startsWith("/openapi") ? "opaque" : "objects";
  if (request.kind !== "resource" || request.verb === "other") return "opaque";
  const { resource, subresource } = request;
  if (subresource === "token") return groupResource(request) === "serviceaccounts" ? "token" : "secret";
  if (!OBJECT_SUBRESOURCES.has(subresource)) return "opaque";
  return /secret|token|credential/i.test(resource) ? "secret" : "objects";
}

/** Equal for two requests only if they are from one identity. It holds the caller's token, so it is never logged. */
export function identityOf(mode: CredentialMode, headers: Headers): string {
  const names = Object.keys(headers).filter((name) => name === "authorization" || name.startsWith("impersonate-"));
  return JSON.stringify([mode, ...names.sort().map((name) => [name, headers[name]])]);
}

/** Requests about one kind of object are alike. */
export function kindOf(request: ApiRequest): string {
  return request.kind === "resource" ? groupResource(request) : request.kind;
}
