import type { TokenPurpose } from "../../kube/index.js";
import { hashKey } from "../../storage/index.js";

/** Where a token lies on its shelf. The value is the cloud's whole `TokenRequest`, in JSON or protobuf. */
export function tokenKey(
  identity: string,
  namespace: string,
  account: string,
  { audiences, boundTo }: TokenPurpose,
): string {
  return hashKey(identity, namespace, account, [...audiences].sort(), boundTo.kind, boundTo.name, boundTo.uid);
}
