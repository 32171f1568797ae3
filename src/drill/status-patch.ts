import { asObject, type JsonObject } from "../kube/index.js";

const ORDER = "$setElementOrder/";

/**
 * Applies a strategic merge patch of kubelet's. It needs no schema, because kubelet declares the order of each list
 * that is merged by key, and so names that key. Any other list is replaced.
 */
export function applyPatch<Target extends object>(target: Target, patch: JsonObject): Target {
  const result = new Map(Object.entries(target));
  for (const [key, value] of Object.entries(patch)) {
    if (key.startsWith(ORDER)) {
      const name = key.slice(ORDER.length);
      result.set(name, mergeList(result.get(name), patch[name], value));
    } else if (key.startsWith("$") || ORDER + key in patch) continue;
    else if (value === null) result.delete(key);
    else if (typeof value !== "object" || Array.isArray(value)) result.set(key, value);
    else result.set(key, applyPatch(asObject(result.get(key)), asObject(value)));
  }
  return Object.fromEntries(result) as Target;
}

/** The order lists every item that remains. */
function mergeList(items: unknown, changes: unknown, order: unknown): JsonObject[] {
  return objectsIn(order).map((id) => {
    const find = (list: unknown): JsonObject =>
      objectsIn(list).find((item) => Object.entries(id).every(([key, value]) => item[key] === value)) ?? id;
    return applyPatch(find(items), find(changes));
  });
}

export function objectsIn(list: unknown): JsonObject[] {
  return Array.isArray(list) ? list.map(asObject) : [];
}
