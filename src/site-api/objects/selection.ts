/** Which objects a request asks for. */
import {
  asObject,
  type FieldTerm,
  isDnsLabel,
  labelsMatch,
  parseFieldSelector,
  parseLabelSelector,
  type Query,
  type ResourceRequest,
  SelectorError,
} from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import type { Kind } from "./kinds.js";
import type { Event, KubeObject } from "./types.js";

/** Each term is tested against every object, on the thread that serves kubelet. */
const MAX_SELECTOR_LENGTH = 2_048;
const BOOLEAN_FIELDS = ["spec.hostNetwork", "spec.unschedulable"];

export function queryOf(
  kind: Kind,
  { namespace, name, params }: Pick<ResourceRequest, "namespace" | "name" | "params">,
): Query {
  if (namespace && (kind.kind === "Node" || !isDnsLabel(namespace))) refuse(400, "the path has no valid namespace");
  const labels = parsed(parseLabelSelector, params.get("labelSelector"));
  const fields = parsed(parseFieldSelector, params.get("fieldSelector"));
  const unknown = fields.find(({ field }) => !["metadata.name", "metadata.namespace", ...kind.fields].includes(field));
  if (unknown) refuse(400, `field label not supported: ${unknown.field}`);
  if (name) fields.push({ field: "metadata.name", equal: true, value: name });
  return { group: kind.group, version: kind.version, resource: kind.resource, namespace, labels, fields };
}

export function matches({ namespace, labels, fields }: Query, object: KubeObject): boolean {
  const { metadata } = object;
  return (
    (!namespace || metadata.namespace === namespace) &&
    (labels.length === 0 || labelsMatch(labels, new Map(Object.entries(metadata.labels ?? {})))) &&
    fields.every((term) => (valueFor(term, object) === term.value) === term.equal)
  );
}

/** The one node that can have the query's objects, if it names one. */
export function nodeIn({ resource, fields }: Query): string | undefined {
  const naming = resource === "nodes" ? "metadata.name" : "spec.nodeName";
  return fields.find(({ field, equal }) => field === naming && equal)?.value;
}

function valueFor({ field }: FieldTerm, object: KubeObject): string {
  if (field === "source") return (object as Event).source?.component || (object as Event).reportingComponent || "";
  const value = field.split(".").reduce<unknown>((part, name) => asObject(part)[name], object);
  return String(value ?? (BOOLEAN_FIELDS.includes(field) ? false : ""));
}

function parsed<Term>(parse: (text: string) => Term[], text: string | null): Term[] {
  if (text && text.length > MAX_SELECTOR_LENGTH) refuse(400, `a selector may have ${MAX_SELECTOR_LENGTH} characters`);
  try {
    return parse(text ?? "");
  } catch (error) {
    if (error instanceof SelectorError) return refuse(400, error.message);
    throw error;
  }
}
