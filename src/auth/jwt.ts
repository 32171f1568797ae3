/** Reads the claims of a JWT. Nothing here verifies them, so trust them only after the cloud has accepted the token. */
import { asObject, asString, type JsonObject } from "../kube/index.js";

/** Extras with this prefix name the token, its pod and its node. They differ between two tokens of one account. */
export const PER_TOKEN_EXTRA = "authentication.kubernetes.io/";

export interface AccountToken {
  user: { username: string; uid: string; groups: string[]; extra: Record<string, string[]> };
  audiences: string[];
}

export interface Claims {
  subject: string;
  /** In ms since 1970. */
  expiresAt?: number | undefined;
  /** The pod that the token is bound to. `key` is its `namespace/name`. */
  pod?: { key: string; uid: string } | undefined;
}

/** A token that is not a JWT has an empty subject and no other claim. */
export function claimsOf(token: string): Claims {
  const claims = payloadOf(token);
  const { namespace, pod } = asObject(claims["kubernetes.io"]);
  const { name, uid } = asObject(pod);
  return {
    subject: asString(claims.sub),
    expiresAt: typeof claims.exp === "number" ? claims.exp * 1000 : undefined,
    pod: name ? { key: `${asString(namespace)}/${asString(name)}`, uid: asString(uid) } : undefined,
  };
}

/** Reads a service account's token as the API server does. Nothing for any other kind of token. */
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
      Object.entries(extras).flatMap(([key, value]) => (value ? [[PER_TOKEN_EXTRA + key, [asString(value)]]] : [])),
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
