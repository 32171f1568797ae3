import { keyOf, nameIn, type Query, remainder } from "../../kube/index.js";
import { NODE_IDENTITY } from "../principal.js";
import type { Catalog } from "../views/catalog.js";
import type { MutableView } from "../views/view.js";
import type { ViewSpec } from "../views/view-record.js";

/** A 403 revokes every view that would answer the request. A 404 on a list means that the resource no longer exists. */
export function viewsRevokedBy(catalog: Catalog, { identity, query, single }: ViewSpec, status: number): MutableView[] {
  if (status !== 403 && (status !== 404 || single)) return [];
  return catalog.about(identity, query, status === 403 ? nameIn(query) : undefined).filter(({ record: { spec } }) => {
    if (status === 404) return spec.query.version === query.version && spec.query.namespace === query.namespace;
    if (single) return sameObject(spec.query, query);
    return !spec.single && permissionCovers(spec.query, query, identity);
  });
}

function sameObject(a: Query, b: Query): boolean {
  const key = (query: Query): string => keyOf({ namespace: query.namespace, name: nameIn(query) ?? "" });
  return key(a) === key(b);
}

/**
 * Whether permission to list `held` would include permission to list `refused`. RBAC goes by namespace and name alone,
 * but a node's permissions also go by selector: it may list its own pods, but not all pods.
 */
function permissionCovers(held: Query, refused: Query, identity: string): boolean {
  if (identity === NODE_IDENTITY) return remainder(held, refused) !== undefined;
  const name = nameIn(held);
  return (!held.namespace || held.namespace === refused.namespace) && (name === undefined || name === nameIn(refused));
}
