/** Kubernetes' strategic merge patch, for Nodes, CSINodes, pods and Leases. Errors have the API server's status codes. */
import { failure, type JsonObject, StatusError } from "../../kube/index.js";

/**
 * The lists that are merged item by item, with the member that identifies an item, or "" for a list of strings. Any
 * other list is replaced.
 */
const MERGE_KEYS = new Map([
  ...["conditions", "addresses"].map((list) => [list, "type"] as const),
  ...["podIPs", "hostIPs"].map((list) => [list, "ip"] as const),
  ...["drivers", "containers", "initContainers", "volumes", "env"].map((list) => [list, "name"] as const),
  ["ownerReferences", "uid"],
  ["finalizers", ""],
  ["podCIDRs", ""],
]);
const [ORDER, DELETE_FROM] = ["$setElementOrder/", "$deleteFromPrimitiveList/"];

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function strategicMerge(original: unknown, patch: JsonObject): JsonObject {
  const { $patch: directive, $retainKeys: retained, ...members } = patch;
  if (directive === "delete") return {};
  if (directive === "replace") return members;
  if (directive !== undefined) return refuse(500, "unknown patch type");
  const merged = new Map(Object.entries(isObject(original) ? original : {}));
  if (retained !== undefined) {
    const kept = new Set(listOf(retained));
    for (const name of merged.keys()) if (!kept.has(name)) merged.delete(name);
  }
  for (const [name, value] of Object.entries(members)) {
    if (name.startsWith(ORDER) || name.startsWith(DELETE_FROM)) continue;
    const key = MERGE_KEYS.get(name);
    if (value === null) merged.delete(name);
    else if (isObject(value)) merged.set(name, strategicMerge(merged.get(name), value));
    else merged.set(name, Array.isArray(value) && key !== undefined ? mergeList(merged.get(name), value, key) : value);
  }
  for (const [name, value] of Object.entries(members)) {
    if (!name.startsWith(ORDER) && !name.startsWith(DELETE_FROM)) continue;
    const [listName, named] = [name.slice(name.indexOf("/") + 1), listOf(value)];
    const [list, key] = [merged.get(listName), MERGE_KEYS.get(listName) ?? ""];
    if (!Array.isArray(list)) continue;
    const ranks = new Map(named.map((item, rank) => [idOf(item, key), rank]));
    const rankOf = (item: unknown): number | undefined => ranks.get(idOf(item, key));
    merged.set(listName, name.startsWith(ORDER) ? inOrder(list, rankOf) : list.filter((item) => !ranks.has(item)));
  }
  return Object.fromEntries(merged);
}

function mergeList(original: unknown, patch: unknown[], key: string): unknown[] {
  const held = Array.isArray(original) ? original : [];
  // The API server puts new items first.
  const old = new Set(held);
  if (!key) return [...new Set([...patch.filter((item) => !old.has(item)), ...held])];
  const directiveOf = (item: unknown): unknown => (isObject(item) ? item.$patch : undefined);
  const items = patch.filter((item) => directiveOf(item) === undefined);
  if (held.length === 0 || patch.some((item) => directiveOf(item) === "replace")) return items;
  const deleted = new Set(patch.filter((item) => directiveOf(item) === "delete").map((item) => idOf(item, key)));
  const kept = held.filter((item) => !deleted.has(idOf(item, key)));
  // A Node can have two addresses of one type, and the first is the one that is merged.
  const places = new Map(kept.map((item, index) => [idOf(item, key), index] as const).reverse());
  const added = new Map<unknown, JsonObject>();
  for (const item of items) {
    const id = idOf(item, key);
    const place = places.get(id);
    if (place === undefined) added.set(id, strategicMerge(added.get(id), item as JsonObject));
    else kept[place] = strategicMerge(kept[place], item as JsonObject);
  }
  return [...added.values(), ...kept];
}

/** Sorts the items that have a rank among themselves. The others keep their places. */
function inOrder(list: unknown[], rankOf: (item: unknown) => number | undefined): unknown[] {
  const ranked = list.filter((item) => rankOf(item) !== undefined).sort((a, b) => (rankOf(b) ?? 0) - (rankOf(a) ?? 0));
  return list.map((item) => (rankOf(item) === undefined ? item : ranked.pop()));
}

function idOf(item: unknown, key: string): unknown {
  if (!key) return item;
  return isObject(item) && key in item ? item[key] : refuse(500, `a list item does not contain its merge key: ${key}`);
}

function listOf(directive: unknown): unknown[] {
  return Array.isArray(directive) ? directive : refuse(500, "a directive must be a list");
}

export function refuse(code: Parameters<typeof failure>[0], message: string): never {
  throw new StatusError(failure(code, message));
}
