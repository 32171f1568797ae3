/** The API server's checks of what an offline write can change, with its status codes. */
import { isDeepStrictEqual } from "node:util";
import {
  asObject,
  asString,
  failure,
  groupResource,
  isDnsSubdomain,
  isLabelValue,
  isQualifiedName,
  type JsonObject,
  MAX_ANNOTATION_BYTES,
  parseVersion,
  type ResourceRequest,
  StatusError,
} from "../../kube/index.js";
import type { Edits } from "../journal/changes.js";
import { driversOf, type Kind } from "./objects.js";
import { refuse } from "./strategic-merge.js";

/** Kubelet acts on these, and the API server lets no one change them. */
const FIXED_POD_ANNOTATION = /^(kubernetes\.io\/config\.mirror$|container\.apparmor\.security\.beta\.kubernetes\.io\/)/;

export function conflict(request: ResourceRequest): never {
  const what = `${groupResource(request)} ${JSON.stringify(request.name)}`;
  const why = "the object has been modified; please apply your changes to the latest version and try again";
  throw new StatusError({ ...failure(409, `Operation cannot be fulfilled on ${what}: ${why}`), reason: "Conflict" });
}

/**
 * Checks that `wanted` is the object of the request, and its preconditions. A watch resends an object with the watch's
 * own resourceVersion, so any version from the object's up to `newestVersion` counts as current.
 */
export function checkIdentity(
  request: ResourceRequest,
  { apiVersion, kind }: Kind,
  current: JsonObject,
  wanted: JsonObject,
  newestVersion: number,
): void {
  const isPatch = request.verb === "patch";
  const [held, sent] = [asObject(current.metadata), asObject(wanted.metadata)];
  if ((wanted.kind || kind) !== kind || (wanted.apiVersion || apiVersion) !== apiVersion)
    refuse(isPatch ? 422 : 400, `the object must be a ${kind} of ${apiVersion}`);
  if (sent.name !== request.name) refuse(400, "the name of the object does not match the name on the URL");
  if (request.namespace && (sent.namespace || request.namespace) !== request.namespace)
    refuse(400, "the namespace of the object does not match the namespace on the URL");
  const version = asString(sent.resourceVersion);
  if (!/^\d*$/.test(version)) refuse(500, "metadata.resourceVersion is not a number");
  const [asked, own] = [parseVersion(version), parseVersion(held.resourceVersion)];
  if (asked > 0 && (asked < own || asked > Math.max(own, newestVersion))) conflict(request);
  if (asked === 0 && !isPatch && kind === "CSINode") refuse(422, "metadata.resourceVersion: must be specified");
  if ((sent.uid || held.uid) !== held.uid) isPatch ? invalid("metadata.uid", "field is immutable") : conflict(request);
}

export function checkEdits({ kind }: Kind, current: JsonObject, wanted: JsonObject, edits: Edits): void {
  for (const [key, value] of Object.entries(edits.labels)) {
    if (value !== null && !isQualifiedName(key)) invalid("metadata.labels", "not a valid key", key);
    if (value && !isLabelValue(value)) invalid("metadata.labels", "not a valid value", key);
  }
  for (const [key, value] of Object.entries(edits.annotations)) {
    if (value !== null && !isQualifiedName(key.toLowerCase())) invalid("metadata.annotations", "not a valid key", key);
    if (kind === "Pod" && FIXED_POD_ANNOTATION.test(key)) invalid("metadata.annotations", "may not be changed", key);
  }
  const annotations = Object.entries(asObject(asObject(wanted.metadata).annotations));
  if (Buffer.byteLength(annotations.flat().join("")) > MAX_ANNOTATION_BYTES)
    invalid("metadata.annotations", `may not be more than ${MAX_ANNOTATION_BYTES} bytes`);
  const { capacity, allocatable } = asObject(wanted.status);
  for (const [name, quantity] of [capacity, allocatable].flatMap((map) => Object.entries(asObject(map))))
    if (Number.parseFloat(String(quantity)) < 0) invalid("status", "a quantity may not be negative", name);
  if (kind === "CSINode") checkDrivers(current, wanted, edits);
}

function checkDrivers(current: JsonObject, wanted: JsonObject, edits: Edits): void {
  const held = new Map(Object.entries(driversOf(current)));
  const { drivers = [] } = asObject(wanted.spec) as { drivers?: unknown[] };
  if (drivers.length !== Object.keys(driversOf(wanted)).length) invalid("spec.drivers", "a name is repeated");
  for (const [name, driver] of Object.entries(edits.drivers)) {
    if (!driver) continue;
    const { nodeID, topologyKeys = [], allocatable } = driver as { topologyKeys?: string[] } & JsonObject;
    const old = held.get(name);
    if (name.length > 63 || !isDnsSubdomain(name.toLowerCase())) invalid("spec.drivers", "not a valid name", name);
    if (!nodeID) invalid("spec.drivers", "nodeID is required", name);
    if (!topologyKeys.every(isQualifiedName)) invalid("spec.drivers", "a topology key is not valid", name);
    if (Number(asObject(allocatable).count) < 0) invalid("spec.drivers", "the count may not be negative", name);
    if (old && !isDeepStrictEqual([old.nodeID, old.topologyKeys ?? []], [nodeID, topologyKeys]))
      invalid("spec.drivers", "field is immutable", name);
  }
}

function invalid(path: string, why: string, key?: string): never {
  return refuse(422, `${path}${key === undefined ? "" : `[${JSON.stringify(key.slice(0, 100))}]`}: ${why}`);
}
