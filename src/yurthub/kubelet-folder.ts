/** Reads from kubelet's folder what YurtHub's cache cannot tell: which pods the node has, and their real tokens. */
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { NODE_IDENTITY, tokenKey } from "../cache/index.js";
import { asObject, asString, type JsonObject, keyOf, parseObject, type RawObject } from "../kube/index.js";
import type { RecordTable } from "../storage/index.js";

/** Matches a UID that the API server assigned. A static pod's UID is a hash with no dashes. */
const API_UID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
/** This annotation of a mirror pod holds the UID under which kubelet runs the static pod. */
const STATIC_UID = "kubernetes.io/config.mirror";
/** Kubelet's default lifetime for a projected token. */
const TOKEN_SECONDS = 3_600;

const listIn = (value: unknown): JsonObject[] => (Array.isArray(value) ? value.map(asObject) : []);

/**
 * Returns the folders of pods that kubelet has and `pods` lacks. Given such a list, kubelet would delete those pods and
 * their data. Returns undefined if kubelet's folder cannot be read.
 */
export async function unlistedPodFolders(
  kubeletRoot: string,
  pods: readonly RawObject[],
): Promise<string[] | undefined> {
  const staticUid = ({ raw }: RawObject): unknown =>
    asObject(asObject(parseObject(raw).metadata).annotations)[STATIC_UID];
  const listed = new Set(pods.flatMap((pod) => [pod.uid, staticUid(pod)]));
  const uids = await readdir(join(kubeletRoot, "pods")).catch(() => undefined);
  return uids?.filter((uid) => API_UID.test(uid) && !listed.has(uid)).map((uid) => join(kubeletRoot, "pods", uid));
}

/** Stores the tokens that are mounted in the pods now. Resolves to the pods that lack a token. */
export async function importMountedTokens(
  kubeletRoot: string,
  pods: readonly RawObject[],
  tokens: RecordTable,
): Promise<string[]> {
  const podsWithoutToken = new Set<string>();
  for (const pod of pods) {
    const { spec, status } = parseObject(pod.raw);
    if (["Succeeded", "Failed"].includes(asString(asObject(status).phase))) continue;
    const account = asString(asObject(spec).serviceAccountName);
    const boundTo = { kind: "Pod", name: pod.name, uid: pod.uid };
    for (const { volume, path, audience, expirationSeconds = TOKEN_SECONDS } of projectionsIn(asObject(spec))) {
      const audiences = audience ? [asString(audience)] : [];
      const key = tokenKey(NODE_IDENTITY, pod.namespace, account, { audiences, boundTo });
      const folder = join(kubeletRoot, "pods", pod.uid, "volumes", "kubernetes.io~projected", asString(volume));
      const token = (await readFile(join(folder, asString(path)), "utf8").catch(() => "")).trim();
      const expires = expiryIfBound(token, pod);
      const tokenRequest = expires && {
        kind: "TokenRequest",
        apiVersion: "authentication.k8s.io/v1",
        metadata: { name: account, namespace: pod.namespace },
        spec: { audiences, expirationSeconds, boundObjectRef: { apiVersion: "v1", ...boundTo } },
        status: { token, expirationTimestamp: expires },
      };
      if (tokenRequest) await tokens.put(key, Buffer.from(JSON.stringify(tokenRequest)));
      else if (!(await tokens.has(key))) podsWithoutToken.add(keyOf(pod));
    }
  }
  return [...podsWithoutToken];
}

function projectionsIn(spec: JsonObject): JsonObject[] {
  return listIn(spec.volumes).flatMap(({ name, projected }) =>
    listIn(asObject(projected).sources).flatMap(({ serviceAccountToken }) =>
      serviceAccountToken ? { ...asObject(serviceAccountToken), volume: name } : [],
    ),
  );
}

/** Returns the expiry only if the token is bound to this pod. The fake tokens that YurtHub issues offline are not. */
function expiryIfBound(token: string, { uid }: RawObject): string | undefined {
  try {
    const claims = parseObject(Buffer.from(token.split(".")[1] ?? "", "base64url"));
    const { pod, warnafter } = asObject(claims["kubernetes.io"]);
    if (asObject(pod).uid !== uid) return undefined;
    // The API server extends some tokens to a year, but tells kubelet the shorter time, which is `warnafter`.
    return new Date(Number(warnafter ?? claims.exp) * 1000).toISOString().replace(".000Z", "Z");
  } catch {
    return undefined;
  }
}
