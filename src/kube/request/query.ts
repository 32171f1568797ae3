import { type ResourceType, resourcePath } from "./request.js";
import { type FieldTerm, formatFieldTerm, formatLabelTerm, type LabelTerm } from "./selectors.js";

/** A set of objects. An empty namespace means all of them. */
export interface Query extends ResourceType {
  namespace: string;
  labels: LabelTerm[];
  fields: FieldTerm[];
}

export function queryForName(type: ResourceType, namespace: string, name: string): Query {
  const fields = [{ field: "metadata.name", equal: true, value: name }];
  return { group: type.group, version: type.version, resource: type.resource, namespace, labels: [], fields };
}

/** The one name that the query is limited to, if any. */
export function nameIn(query: Query): string | undefined {
  return query.fields.find(({ field, equal }) => field === "metadata.name" && equal)?.value;
}

/** The path that lists the query. Equal queries have equal paths, so it also serves as their key. */
export function queryPath(query: Query, params: Record<string, string> = {}): string {
  const search = new URLSearchParams(params);
  if (query.labels.length > 0) search.set("labelSelector", query.labels.map(formatLabelTerm).join(","));
  if (query.fields.length > 0) search.set("fieldSelector", query.fields.map(formatFieldTerm).join(","));
  return resourcePath(query, query.namespace) + (search.size > 0 ? `?${search}` : "");
}

/** The filter that turns the objects of `wide` into those of `narrow`, or undefined if `wide` may lack some. */
export function remainder(wide: Query, narrow: Query): Query | undefined {
  if (wide.namespace && wide.namespace !== narrow.namespace) return undefined;
  const labels = without(narrow.labels, wide.labels, formatLabelTerm);
  const fields = without(narrow.fields, wide.fields, formatFieldTerm);
  return labels && fields && { ...narrow, namespace: wide.namespace ? "" : narrow.namespace, labels, fields };
}

function without<Term>(terms: Term[], removed: Term[], format: (term: Term) => string): Term[] | undefined {
  const texts = new Set(removed.map(format));
  const rest = terms.filter((term) => !texts.has(format(term)));
  return terms.length - rest.length === texts.size ? rest : undefined;
}

export function selectsAll(query: Query): boolean {
  return !query.namespace && query.labels.length === 0 && query.fields.length === 0;
}
