/** Relates a service account's token to its principal, with no request to the cloud. */
import type { Principal } from "../cache/index.js";
import { hashKey } from "../storage/index.js";
import { claimsOf, readAccountToken } from "./jwt.js";
import { hashUser } from "./tokens.js";

export interface ServiceAccount {
  namespace: string;
  name: string;
  /** The pod that the token is bound to. */
  pod?: { name: string; uid: string } | undefined;
}

/** The principal that a request with this token would have. Use it only for a token that the cloud has just issued. */
export function accountPrincipal(token: string, client: string): Principal | undefined {
  const account = readAccountToken(token);
  const credentials = { authorization: `Bearer ${token}` };
  return account && { identity: hashKey(hashUser(account.user), {}), credentialMode: "caller", credentials, client };
}

/** The service account whose token the principal has sent, if it has sent one. */
export function accountOf({ credentials }: Principal): ServiceAccount | undefined {
  const { subject, pod } = claimsOf(String(credentials.authorization ?? ""));
  const [, namespace, name] = /^system:serviceaccount:([^:]+):([^:]+)$/.exec(subject) ?? [];
  if (!namespace || !name) return undefined;
  return { namespace, name, pod: pod && { name: pod.key.slice(namespace.length + 1), uid: pod.uid } };
}
