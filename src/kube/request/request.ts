/** Parses a request's method and URL as the API server does, and builds the paths of resources. */
import { parseDuration } from "../../base/index.js";

export type Verb = "get" | "list" | "watch" | "create" | "update" | "patch" | "delete" | "deletecollection" | "other";

export interface ResourceType {
  /** Empty for the core group. */
  group: string;
  version: string;
  resource: string;
}

/** A request for objects. Parts that the path lacks are empty. */
export interface ResourceRequest extends ResourceType {
  kind: "resource";
  verb: Verb;
  namespace: string;
  name: string;
  subresource: string;
  params: URLSearchParams;
}

export type ApiRequest =
  | ResourceRequest
  /** Discovery, `/version` and OpenAPI, which describe the server itself. */
  | { kind: "document"; path: string; params: URLSearchParams }
  | { kind: "other" }
  /** The hub might parse this request differently from the server, so it never touches the cache. */
  | { kind: "malformed"; reason: string };

const DOCUMENT_PATH = /^\/(version|api(\/[^/]+)?|apis(\/[^/]+){0,2}|openapi\/v2|openapi\/v3(\/.+)?)\/?$/;
const NAMESPACE_SUBRESOURCES = new Set(["status", "finalize"]);
const WRITE_VERBS: Record<string, Verb> = { POST: "create", PUT: "update", PATCH: "patch", DELETE: "delete" };

/** The name that kubectl and RBAC use, such as `pods` or `endpointslices.discovery.k8s.io`. */
export function groupResource({ group, resource }: Pick<ResourceType, "group" | "resource">): string {
  return group ? `${resource}.${group}` : resource;
}

export function apiVersionOf({ group, version }: ResourceType): string {
  return group ? `${group}/${version}` : version;
}

export function discoveryPath({ group, version }: ResourceType): string {
  return group
    ? `/apis/${encodeURIComponent(group)}/${encodeURIComponent(version)}`
    : `/api/${encodeURIComponent(version)}`;
}

export function resourcePath(type: ResourceType, namespace = "", name = ""): string {
  const parts = [...(namespace ? ["namespaces", namespace] : []), type.resource, ...(name ? [name] : [])];
  return `${discoveryPath(type)}/${parts.map(encodeURIComponent).join("/")}`;
}

/** Reads a boolean parameter as the API server does: every value is true except `false` and `0`. */
export function flagOf(params: URLSearchParams, name: string): boolean {
  const value = params.get(name)?.toLowerCase();
  return value !== undefined && value !== "false" && value !== "0";
}

export function hasBadTimeout(params: URLSearchParams): boolean {
  return parseDuration(params.get("timeout") || "0") === undefined;
}

export function parseRequest(method: string, url: string): ApiRequest {
  const mark = url.indexOf("?");
  const path = mark < 0 ? url : url.slice(0, mark);
  const query = mark < 0 ? "" : url.slice(mark + 1);
  // Go drops such parameters, so the server would answer a different request from the one parsed here.
  if (/[;#]|%(?![0-9a-f]{2})/i.test(query)) return { kind: "malformed", reason: "the query is not percent-encoded" };
  const segments = splitPath(path);
  if (!segments) return { kind: "malformed", reason: "the path has an empty, relative or badly encoded part" };
  const params = new URLSearchParams(query);
  if (DOCUMENT_PATH.test(path))
    return method === "GET" && !hasBadTimeout(params) ? { kind: "document", path, params } : { kind: "other" };
  if (segments[0] === "api") return parseResource(method, "", segments.slice(1), params);
  if (segments[0] === "apis") return parseResource(method, segments[1] ?? "", segments.slice(2), params);
  return { kind: "other" };
}

function splitPath(path: string): string[] | undefined {
  if (path === "/") return [];
  if (!path.startsWith("/")) return undefined;
  try {
    const segments = path.slice(1).replace(/\/$/, "").split("/").map(decodeURIComponent);
    return segments.some((part) => /^\.{0,2}$|[/%#\p{Cc}]/u.test(part)) ? undefined : segments;
  } catch {
    return undefined;
  }
}

function parseResource(method: string, group: string, segments: string[], params: URLSearchParams): ApiRequest {
  let [version = "", ...parts] = segments;
  // The server treats `proxy`, like `watch`, as a verb and never as a resource.
  if (parts[0] === "proxy") return { kind: "other" };
  const watchPath = parts[0] === "watch";
  if (watchPath) parts = parts.slice(1);
  let namespace = "";
  if (parts[0] === "namespaces" && parts.length > 2 && !NAMESPACE_SUBRESOURCES.has(parts[2] ?? "")) {
    namespace = parts[1] ?? "";
    parts = parts.slice(2);
  }
  const [resource, name = "", ...rest] = parts;
  if (!resource) return { kind: "other" };
  const verb = verbOf(method, name, watchPath, params);
  return { kind: "resource", verb, group, version, resource, namespace, name, subresource: rest.join("/"), params };
}

function verbOf(method: string, name: string, watchPath: boolean, params: URLSearchParams): Verb {
  if (watchPath) return method === "GET" ? "watch" : "other";
  if (method === "GET") return name ? "get" : flagOf(params, "watch") ? "watch" : "list";
  if (method === "DELETE" && !name) return "deletecollection";
  return WRITE_VERBS[method] ?? "other";
}
