/** Reads a service account's token as the API server does. That means something only once the token is known to be real. */
import { asObject, asString, type JsonObject } from "../kube/index.js";

const EXTRA = "authentication.kubernetes.io/";

export type UserInfo = {
  username: string;
  uid: string;
  groups: string[];
  extra: Record<string, string[]>;
};

export interface AccountToken {
  user: UserInfo;
  audiences: string[];
}

/** Nothing for any other kind of token. */
export function readAccountToken(token: string): AccountToken | undefined {
  const claims = payloadOf(token);
  const { namespace, serviceaccount, pod, node } = asObject(claims["kubernetes.io"]);
  const { name, uid } = asObject(serviceaccount);
  if (!namespace || !name || !uid) return undefined;
  const extras = {
    "credential-id": claims.jti && `JTI=${asString(claims.jti)}`,
    "node-name": asObject(node).name,
    "node-uid": asObject(node).uid,
    "pod-name": asObject(pod).name,
    "pod-uid": asObject(pod).uid,
  };
  const user = {
    username: `system:serviceaccount:${asString(namespace)}:${asString(name)}`,
    uid: asString(uid),
    groups: ["system:serviceaccounts", `system:serviceaccounts:${asString(namespace)}`, "system:authenticated"],
    extra: Object.fromEntries(
      Object.entries(extras).flatMap(([key, value]) => (value ? [[EXTRA + key, [asString(value)]]] : [])),
    ),
  };
  return { user, audiences: [claims.aud ?? []].flat().map(asString) };
}

function payloadOf(token: string): JsonObject {
  try {
    return asObject(JSON.parse(Buffer.from(token.split(".")[1] ?? "", "base64url").toString()));
  } catch {
    return {};
  }
}
