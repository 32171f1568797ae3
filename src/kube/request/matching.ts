import type { FieldPath, RawObject } from "../codec/codec.js";
import { codecFor } from "../codec/codecs.js";
import type { Representation } from "../codec/representations.js";
import type { Query } from "./query.js";
import { groupResource } from "./request.js";
import { type FieldTerm, labelsMatch } from "./selectors.js";

const SPEC = ["spec", 2] as const;

/** The fields that we select on exactly as the API server does. Every other one is the server's to judge. */
const SELECTABLE_FIELDS = new Map<string, FieldPath>([
  ["pods spec.nodeName", [SPEC, ["nodeName", 10]]],
  [
    "pods status.phase",
    [
      ["status", 3],
      ["phase", 1],
    ],
  ],
  ["services spec.clusterIP", [SPEC, ["clusterIP", 3]]],
  ["services spec.type", [SPEC, ["type", 4]]],
  ["secrets type", [["type", 3]]],
]);

/** Terms and values. Each is tested against every object while all else waits, so a longer selector is the server's. */
const MAX_SELECTOR_PARTS = 256;

export type Matcher = (item: RawObject) => boolean;

/** Tests objects in `representation` against `query`; nothing where we cannot do that exactly. */
export function matcherFor(query: Query, representation: Representation): Matcher | undefined {
  const parts = query.labels.reduce((sum, { values }) => sum + 1 + values.length, query.fields.length);
  if (parts > MAX_SELECTOR_PARTS) return undefined;
  const codec = codecFor(representation);
  const tests: Matcher[] = [];
  for (const { field, equal, value } of query.fields) {
    if (isPlaceField(field)) continue;
    const path = SELECTABLE_FIELDS.get(`${groupResource(query)} ${field}`);
    if (!path || (representation !== "json" && representation !== "protobuf")) return undefined;
    tests.push((item) => (codec.stringAt(item.raw, path) === value) === equal);
  }
  if (query.labels.length > 0) tests.push((item) => labelsMatch(query.labels, codec.metadata(item).labels));
  return (item) => placeFits(query, item) && tests.every((test) => test(item));
}

function isPlaceField(field: FieldTerm["field"]): boolean {
  return field === "metadata.name" || field === "metadata.namespace";
}

/** Whether an object with this namespace and name could be in `query`. */
export function placeFits(query: Query, place: { namespace: string; name: string }): boolean {
  if (query.namespace && query.namespace !== place.namespace) return false;
  return query.fields.every(
    ({ field, equal, value }) =>
      !isPlaceField(field) || ((field === "metadata.name" ? place.name : place.namespace) === value) === equal,
  );
}

/** Whether only namespace and name decide what is in `query`, so that what it lacks does not exist. */
export function selectsByPlace(query: Query): boolean {
  return query.labels.length === 0 && query.fields.every(({ field }) => isPlaceField(field));
}
