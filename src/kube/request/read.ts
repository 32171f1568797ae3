/** Parses the parameters of a get, list or watch by the API server's rules. */
import { parseVersion } from "../codec/codec.js";
import { acceptedRepresentations, isTable, type Representation } from "../codec/representations.js";
import { type Query, queryForName } from "./query.js";
import { flagOf, hasBadTimeout, type ResourceRequest } from "./request.js";
import { parseFieldSelector, parseLabelSelector, SelectorError } from "./selectors.js";

/** How new the response must be, from `resourceVersion` and `resourceVersionMatch` together. */
export type Freshness =
  { need: "latest" } | { need: "any" } | { need: "notOlderThan"; version: number } | { need: "exact"; version: number };

interface ReadBase {
  query: Query;
  /** The representations that the client accepts, best first. */
  representations: [Representation, ...Representation[]];
  freshness: Freshness;
}

export interface GetRead extends ReadBase {
  verb: "get";
  name: string;
}

export interface ListRead extends ReadBase {
  verb: "list";
  /** 0 for no limit. */
  limit: number;
  continueToken: string;
}

export interface WatchRead extends ReadBase {
  verb: "watch";
  /** `state` sends every object first; `streamed-list` also marks the end of those with a bookmark. */
  start: "state" | "streamed-list" | "changes";
  bookmarks: boolean;
  timeoutSeconds: number;
}

export type Read = GetRead | ListRead | WatchRead;

export type ParsedRead =
  | Read
  | { verb: "malformed"; reason: string }
  /** The hub cannot interpret the request, so only the API server can answer it. */
  | { verb: "unsupported" };

/** A parameter outside this list may change the response in a way that the hub does not know. */
const KNOWN_PARAMS = new Set(
  "labelSelector fieldSelector resourceVersion resourceVersionMatch limit continue watch timeoutSeconds timeout allowWatchBookmarks sendInitialEvents includeObject pretty".split(
    " ",
  ),
);
const UNSUPPORTED = { verb: "unsupported" } as const;

export function parseRead(request: ResourceRequest, accept: string | undefined): ParsedRead {
  const { verb, params } = request;
  if (request.subresource && !(verb === "get" && request.subresource === "status")) return UNSUPPORTED;
  let query: Query;
  try {
    query = queryOf(request);
  } catch (error) {
    if (error instanceof SelectorError) return { verb: "malformed", reason: error.message };
    throw error;
  }
  const [best, ...others] = acceptedRepresentations(accept, verb === "list", params.get("includeObject"));
  const freshness = freshnessOf(params.get("resourceVersion") ?? "");
  if (!best || !freshness || [...params.keys()].some((name) => !KNOWN_PARAMS.has(name))) return UNSUPPORTED;
  if (hasBadTimeout(params)) return UNSUPPORTED;
  const base: ReadBase = { query, representations: [best, ...others], freshness };
  if (verb === "get") return { verb, name: request.name, ...base };
  if (!["limit", "timeoutSeconds"].every((name) => /^\d{1,15}$/.test(params.get(name) ?? "0"))) return UNSUPPORTED;
  if (verb === "list") return parseList(base, params);
  // If a watch has both a name and a field selector, the server requires the selector to repeat that name.
  const selector = params.get("fieldSelector");
  if (verb !== "watch" || (request.name && selector && selector !== `metadata.name=${request.name}`))
    return UNSUPPORTED;
  return parseWatch(base, params);
}

function queryOf(request: ResourceRequest): Query {
  const { group, version, resource, namespace, name, params } = request;
  if (request.verb === "get") return queryForName(request, namespace, name);
  const labels = parseLabelSelector(params.get("labelSelector") ?? "");
  if (name) return { ...queryForName(request, namespace, name), labels };
  return { group, version, resource, namespace, labels, fields: parseFieldSelector(params.get("fieldSelector") ?? "") };
}

function freshnessOf(resourceVersion: string): Freshness | undefined {
  if (resourceVersion === "") return { need: "latest" };
  if (resourceVersion === "0") return { need: "any" };
  const version = parseVersion(resourceVersion);
  return version > 0 ? { need: "notOlderThan", version } : undefined;
}

function parseList(base: ReadBase, params: URLSearchParams): ParsedRead {
  const match = params.get("resourceVersionMatch") ?? "";
  const continueToken = params.get("continue") ?? "";
  let limit = Number(params.get("limit") ?? 0);
  let { freshness } = base;
  if (params.has("sendInitialEvents")) return UNSUPPORTED;
  if (continueToken) {
    if (match || freshness.need === "notOlderThan") return UNSUPPORTED;
    freshness = { need: "latest" };
  } else if (freshness.need === "notOlderThan") {
    if (match === "Exact" || (!match && limit > 0)) freshness = { need: "exact", version: freshness.version };
    else if (match && match !== "NotOlderThan") return UNSUPPORTED;
  } else if (match && (freshness.need === "latest" || match !== "NotOlderThan")) {
    return UNSUPPORTED;
  }
  if (freshness.need === "any") limit = 0;
  return { verb: "list", limit, continueToken, ...base, freshness };
}

function parseWatch(base: ReadBase, params: URLSearchParams): ParsedRead {
  const match = params.get("resourceVersionMatch") ?? "";
  const explicitStart = params.has("sendInitialEvents");
  if (params.get("continue") || match !== (explicitStart ? "NotOlderThan" : "")) return UNSUPPORTED;
  const bookmarks = flagOf(params, "allowWatchBookmarks");
  let start: WatchRead["start"] = explicitStart || base.freshness.need === "notOlderThan" ? "changes" : "state";
  if (flagOf(params, "sendInitialEvents")) start = bookmarks ? "streamed-list" : "state";
  if (start === "streamed-list" && isTable(base.representations[0])) return UNSUPPORTED;
  return { verb: "watch", start, bookmarks, timeoutSeconds: Number(params.get("timeoutSeconds") ?? 0), ...base };
}
