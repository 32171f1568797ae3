import type { TokenPurpose } from "../../kube/index.js";
import { hashKey } from "../../storage/index.js";

/** A token's key in the `TokenStore`. */
export function tokenKey(
  identity: string,
  namespace: string,
  account: string,
  { audiences, boundTo }: TokenPurpose,
): string {
  return hashKey(identity, namespace, account, [...audiences].sort(), boundTo.kind, boundTo.name, boundTo.uid);
}
