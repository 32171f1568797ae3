/** Finds what a write changes in an object. */
import { isDeepStrictEqual } from "node:util";
import { asObject, type JsonObject, type ResourceRequest } from "../../kube/index.js";
import type { Edits } from "../journal/changes.js";
import { driversOf, jsonOf, type Kind, schema } from "./objects.js";
import { isObject } from "./strategic-merge.js";

/** An object in a form in which equal objects are equal, whatever their encoding and their spelling of empty fields. */
export interface Normalized {
  object: JsonObject;
  /** The members that the schema does not have, by path. */
  unknown: Map<string, unknown>;
}

export interface Difference {
  edits: Edits;
  changesStatus: boolean;
  /** Something else differs, such as the spec or the finalizers. */
  changesMore: boolean;
}

/** The server sets these, or they are compared apart. */
const SKIPPED_METADATA = new Set(
  "labels annotations namespace uid resourceVersion generation creationTimestamp selfLink managedFields".split(" "),
);
/** A client that was built for an older Kubernetes drops these from a status, and does not mean to remove them. */
const RECENT_STATUS_FIELDS = new Set(
  [
    "observedGeneration hostIPs resourceClaimStatuses extendedResourceClaimStatus allocatedResources resources",
    "allocatedResourcesStatus volumeMounts user stopSignal runtimeHandlers features swap",
  ].flatMap((names) => names.split(" ")),
);

/** Throws a `WireError` if a member has the wrong type. */
export function normalize(kind: Kind, object: JsonObject): Normalized {
  const unknown = new Map<string, unknown>();
  const raw = schema().mergeIntoProtobuf(kind, Buffer.alloc(0), object, (path, value) => unknown.set(path, value));
  return { object: jsonOf(kind, raw, "protobuf"), unknown };
}

export function differenceOf(
  { resource, subresource }: ResourceRequest,
  before: Normalized,
  after: Normalized,
): Difference {
  const [old, next] = [before.object, after.object];
  const [oldMetadata, nextMetadata] = [asObject(old.metadata), asObject(next.metadata)];
  const edits = {
    labels: changedMembers(oldMetadata.labels, nextMetadata.labels),
    annotations: changedMembers(oldMetadata.annotations, nextMetadata.annotations),
    drivers: changedMembers(driversOf(old), driversOf(next)),
  } as Edits;
  // The server ignores the spec in a write to `/status`, and the status in any other.
  const ignored = subresource ? ".spec" : ".status";
  const unknownChanges = [...after.unknown]
    .filter(([path, value]) => !path.startsWith(ignored) && !isDeepStrictEqual(before.unknown.get(path), value))
    .map(([path]) => path);
  return {
    edits,
    changesStatus:
      subresource !== "" &&
      (!isSameStatus(old.status, next.status) || unknownChanges.some((path) => path.startsWith(".status"))),
    changesMore:
      Object.keys(changedMembers(oldMetadata, nextMetadata)).some((name) => !SKIPPED_METADATA.has(name)) ||
      (!subresource && resource !== "csinodes" && !isDeepStrictEqual(old.spec, next.spec)) ||
      unknownChanges.some((path) => !path.startsWith(".status")),
  };
}

/** The JSON merge patch that turns `before` into `after`. */
export function mergePatchBetween(before: unknown, after: unknown): JsonObject {
  const changed = Object.entries(changedMembers(before, after));
  return Object.fromEntries(
    changed.map(([name, value]) => [name, isObject(value) ? mergePatchBetween(asObject(before)[name], value) : value]),
  );
}

/** The new value of each member that differs, or null if it is gone. */
function changedMembers(before: unknown, after: unknown): JsonObject {
  const [old, next] = [new Map(Object.entries(asObject(before))), new Map(Object.entries(asObject(after)))];
  const changed = [...new Set([...old.keys(), ...next.keys()])].filter(
    (name) => !isDeepStrictEqual(old.get(name), next.get(name)),
  );
  return Object.fromEntries(changed.map((name) => [name, next.get(name) ?? null]));
}

function isSameStatus(before: unknown, after: unknown): boolean {
  if (typeof before !== "object" || typeof after !== "object" || !before || !after) return before === after;
  return Object.entries(changedMembers(before, after)).every(([name, value]) =>
    value === null ? RECENT_STATUS_FIELDS.has(name) : isSameStatus(asObject(before)[name], value),
  );
}
