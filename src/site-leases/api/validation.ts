/** The API server's checks of a Lease. */
import {
  asObject,
  asString,
  isDnsSubdomain,
  isLabelValue,
  isQualifiedName,
  MAX_ANNOTATION_BYTES,
  type StatusCause,
} from "../../kube/index.js";
import type { Lease } from "../contract.js";
import { forbiddenValue, invalidValue, tooLong } from "./errors.js";

const NOT_A_SUBDOMAIN =
  "a lowercase RFC 1123 subdomain has at most 253 letters, digits, '-' and '.', and starts and ends with a letter or digit";
const NOT_QUALIFIED =
  "must be a name of at most 63 letters, digits, '-', '_' and '.', with an optional DNS prefix and '/'";

export function finalizersOf({ metadata }: Lease): string[] {
  return (metadata.finalizers ?? []) as string[];
}

export function faultsOfCreate(lease: Lease): StatusCause[] {
  return [...faultsOfName(lease), ...faultsOfLease(lease)];
}

function faultsOfLease(lease: Lease): StatusCause[] {
  const { leaseDurationSeconds = 1, leaseTransitions = 0 } = lease.spec;
  const causes = [...faultsOfMaps(lease), ...faultsOfOwners(lease)];
  const finalizers = finalizersOf(lease);
  for (const finalizer of finalizers)
    if (!isQualifiedName(finalizer)) causes.push(invalidValue("metadata.finalizers", finalizer, NOT_QUALIFIED));
  if (finalizers.includes("orphan") && finalizers.includes("foregroundDeletion"))
    causes.push(invalidValue("metadata.finalizers", finalizers, "orphan and foregroundDeletion cannot both be set"));
  const notNegative = "must be greater than or equal to 0";
  if (Number(lease.metadata.generation) < 0)
    causes.push(invalidValue("metadata.generation", lease.metadata.generation, notNegative));
  if (leaseDurationSeconds <= 0)
    causes.push(invalidValue("spec.leaseDurationSeconds", leaseDurationSeconds, "must be greater than 0"));
  if (Number(leaseTransitions) < 0) causes.push(invalidValue("spec.leaseTransitions", leaseTransitions, notNegative));
  return causes;
}

export function faultsOfUpdate(next: Lease, previous: Lease): StatusCause[] {
  const causes = ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"]
    .filter((name) => next.metadata[name] !== previous.metadata[name])
    .map((name) => invalidValue(`metadata.${name}`, next.metadata[name], "field is immutable"));
  const added = finalizersOf(next).filter((finalizer) => !finalizersOf(previous).includes(finalizer));
  if (previous.metadata.deletionTimestamp && added.length > 0)
    causes.push(forbiddenValue("metadata.finalizers", "no new finalizers can be added if the object is being deleted"));
  return [...causes, ...faultsOfLease(next)];
}

function faultsOfName({ metadata: { name, generateName } }: Lease): StatusCause[] {
  const causes: StatusCause[] = [];
  const prefix = asString(generateName);
  if (prefix && !isDnsSubdomain(prefix.replace(/.-$/, "a")))
    causes.push(invalidValue("metadata.generateName", prefix, NOT_A_SUBDOMAIN));
  const message = "Required value: name or generateName is required";
  if (!name) causes.push({ reason: "FieldValueRequired", message, field: "metadata.name" });
  else if (!isDnsSubdomain(name)) causes.push(invalidValue("metadata.name", name, NOT_A_SUBDOMAIN));
  return causes;
}

function faultsOfMaps({ metadata }: Lease): StatusCause[] {
  const causes: StatusCause[] = [];
  for (const [key, value] of Object.entries(asObject(metadata.labels))) {
    if (!isQualifiedName(key)) causes.push(invalidValue("metadata.labels", key, NOT_QUALIFIED));
    if (!isLabelValue(asString(value))) causes.push(invalidValue("metadata.labels", value, "not a valid label value"));
  }
  const annotations = Object.entries(asObject(metadata.annotations));
  for (const [key] of annotations)
    if (!isQualifiedName(key.toLowerCase())) causes.push(invalidValue("metadata.annotations", key, NOT_QUALIFIED));
  if (Buffer.byteLength(annotations.flat().join("")) > MAX_ANNOTATION_BYTES)
    causes.push(tooLong("metadata.annotations", MAX_ANNOTATION_BYTES));
  return causes;
}

function faultsOfOwners({ metadata }: Lease): StatusCause[] {
  const path = "metadata.ownerReferences";
  const owners = [metadata.ownerReferences ?? []].flat().map(asObject);
  const causes = owners.flatMap((owner) => {
    const isVersioned = /^([^/]*\/)?[^/]+$/.test(asString(owner.apiVersion));
    const missing = [...(isVersioned ? [] : ["apiVersion"]), ...["kind", "name", "uid"].filter((name) => !owner[name])];
    const own = missing.map((name) => invalidValue(`${path}.${name}`, owner[name] ?? "", "must not be empty"));
    const isEvent = owner.apiVersion === "v1" && owner.kind === "Event";
    return isEvent ? [...own, invalidValue(path, owner, "an Event may not be an owner")] : own;
  });
  if (owners.filter(({ controller }) => controller).length > 1)
    causes.push(invalidValue(path, owners, "only one reference can have controller set to true"));
  return causes;
}
