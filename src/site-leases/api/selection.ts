/** Reads and checks the parameters of a list, a watch or a deletecollection. */
import {
  asObject,
  asString,
  failure,
  flagOf,
  keyMatches,
  labelsMatch,
  parseFieldSelector,
  parseLabelSelector,
  type ResourceRequest,
  SelectorError,
  type StatusCause,
  StatusError,
} from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import type { Lease } from "../contract.js";
import { keysOf, targetOf } from "../scope.js";
import { checkValid, forbiddenValue, unclassified, unsupportedValue } from "./errors.js";

const FIELDS = ["metadata.name", "metadata.namespace"];
const MATCHES = ["Exact", "NotOlderThan"];

export interface Selection {
  namespace: string;
  /** By its namespace and name. */
  mayMatch(lease: Lease): boolean;
  matches(lease: Lease): boolean;
  hasLabels: boolean;
  /** Empty if the client asks for the latest, or for any. */
  resourceVersion: string;
  isExact: boolean;
}

export function selectionOf(request: ResourceRequest): Selection {
  const { verb, name, params } = request;
  for (const param of ["limit", "timeoutSeconds"])
    if (!/^[+-]?\d+$/.test(params.get(param) ?? "0")) refuse(400, `${param} must be a number`);
  const labels = parsed(parseLabelSelector, params.get("labelSelector"));
  const fields = parsed(parseFieldSelector, params.get("fieldSelector"));
  checkValid("ListOptions", "", verb === "watch" ? faultsOfWatch(params) : faultsOfList(params));
  const unknown = fields.find(({ field }) => !FIELDS.includes(field));
  if (unknown) refuse(400, `${JSON.stringify(unknown.field)} is not a known field selector: only ${FIELDS.join(", ")}`);
  if (
    name &&
    fields.length > 0 &&
    !fields.some((term) => term.field === FIELDS[0] && term.equal && term.value === name)
  )
    refuse(400, "fieldSelector metadata.name doesn't match requested name");
  // The site answers a list in one piece, so such a token is of a list that the cloud began.
  if (verb !== "watch" && params.get("continue")) refuse(410, "the site gave out no continue token; list again");

  const keys = keysOf(request);
  const mayMatch = ({ metadata }: Lease): boolean => keyMatches(keys, metadata);
  const labelsOf = ({ metadata }: Lease): Map<string, string> =>
    new Map(Object.entries(asObject(metadata.labels)).map(([key, value]) => [key, asString(value)]));
  return {
    namespace: targetOf(keys).namespace,
    mayMatch,
    matches: (lease) => mayMatch(lease) && labelsMatch(labels, labelsOf(lease)),
    hasLabels: labels.length > 0,
    resourceVersion: versionIn(params, verb !== "watch"),
    isExact: params.get("resourceVersionMatch") === "Exact",
  };
}

/** Without leading zeros, so "0" becomes empty. The API server calls a bad one a bad request only in a list. */
export function versionIn(params: URLSearchParams, isList = false): string {
  const version = params.get("resourceVersion") ?? "";
  if (/^\d{0,20}$/.test(version)) return version.replace(/^0+/, "");
  const why = "resourceVersion must be a number";
  throw isList ? new StatusError(failure(400, why)) : unclassified(why);
}

function parsed<Term>(parse: (text: string) => Term[], text: string | null): Term[] {
  try {
    return parse(text ?? "");
  } catch (error) {
    if (error instanceof SelectorError) return refuse(400, error.message);
    throw error;
  }
}

function faultsOfList(params: URLSearchParams): StatusCause[] {
  const [match, version] = [params.get("resourceVersionMatch"), params.get("resourceVersion")];
  const causes: StatusCause[] = [];
  const forbid = (why: string): void => void causes.push(forbiddenValue("resourceVersionMatch", why));
  if (match && !version) forbid("it needs a resourceVersion");
  if (match && params.get("continue")) forbid("it cannot be combined with continue");
  if (match && !MATCHES.includes(match)) causes.push(unsupportedValue("resourceVersionMatch", match, MATCHES));
  if (match === "Exact" && version === "0") forbid('Exact cannot be combined with the resourceVersion "0"');
  if (params.has("sendInitialEvents")) causes.push(forbiddenValue("sendInitialEvents", "it is only for a watch"));
  return causes;
}

function faultsOfWatch(params: URLSearchParams): StatusCause[] {
  const match = params.get("resourceVersionMatch");
  const causes: StatusCause[] = [];
  const forbid = (why: string): void => void causes.push(forbiddenValue("resourceVersionMatch", why));
  if (params.has("sendInitialEvents") && match !== "NotOlderThan") forbid("sendInitialEvents needs NotOlderThan");
  if (match && !params.has("sendInitialEvents")) forbid("a watch may have it only with sendInitialEvents");
  if (match && match !== "NotOlderThan") causes.push(unsupportedValue("resourceVersionMatch", match, ["NotOlderThan"]));
  if (match && params.get("continue")) forbid("it cannot be combined with continue");
  return causes;
}

/** How a watch begins. `streamed-list` marks the end of the state with a bookmark. */
export function startOf(params: URLSearchParams): "state" | "streamed-list" | "changes" {
  if (!params.has("sendInitialEvents")) return versionIn(params) ? "changes" : "state";
  if (!flagOf(params, "sendInitialEvents")) return "changes";
  return flagOf(params, "allowWatchBookmarks") ? "streamed-list" : "state";
}
