import { plainBody, readAll, readObjectAnswer, refusalOf, NODE_IDENTITY, type Cache, Refusal, type TokenStore } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { JSON_TYPE, nameIn, type Query, resourcePath } from "../kube/index.js";
import { everyOf, TYPES, AUTONOMY, KUBELET, kubeletSpec } from "../node/index.js";
import type { Need, TokenNeed } from "./dependencies.js";
import { shelfKeyOf } from "./check-dependencies.js";

export interface FetchParts {
  cloud: Cloud;
  cache: Cache;
  tokens: TokenStore;
  userAgent: string;
}

/** Puts one need on disk, as if kubelet had asked for it. */
export function fetchNeed(parts: FetchParts, need: Need, signal: AbortSignal): Promise<void> {
  if (need.is === "token") return fetchToken(parts, need.token, signal);
  return need.is === "list" ? fetchList(parts.cache, need.query) : fetchObject(parts.cache, need.query, signal);
}

async function fetchList(cache: Cache, query: Query): Promise<void> {
  // Older kubelets ask for all Services, older servers know no other question, and that view answers both.
  const spec = kubeletSpec(query.resource === TYPES.Service.resource ? everyOf(query) : query);
  const held = cache.catalog.find(spec);
  if (held && !held.record.pinned && cache.feedOf(held)) await held.amend({ pinned: true });
  else await cache.refresh(spec, KUBELET, false);
}

async function fetchObject(cache: Cache, query: Query, signal: AbortSignal): Promise<void> {
  const place = { ...query, name: nameIn(query) ?? "" };
  const highWater = cache.singles.highWater(NODE_IDENTITY, place);
  try {
    await cache.fetchObject(kubeletSpec(query, true), KUBELET, signal);
  } catch (error) {
    if (!(error instanceof Refusal) || error.status !== 404) throw error;
    const said = readObjectAnswer(error.headers, error.body, "json");
    if (said.is !== "status" || said.name !== place.name) throw error;
    await cache.whenVerified(Promise.resolve());
    await cache.singles.noteAbsence(KUBELET, place, { is: "gone", uid: "" }, highWater);
  }
}

export async function fetchToken(
  parts: FetchParts,
  token: TokenNeed,
  signal: AbortSignal,
  requireReady = false,
): Promise<void> {
  const { namespace, account, audiences, expirationSeconds, boundTo } = token;
  const spec = { audiences, expirationSeconds, boundObjectRef: { apiVersion: "v1", ...boundTo } };
  const response = await parts.cloud.request({
    speaker: "node",
    method: "POST",
    path: `${resourcePath(TYPES.ServiceAccount, namespace, account)}/token`,
    headers: { accept: JSON_TYPE, "content-type": JSON_TYPE, "user-agent": parts.userAgent },
    body: Buffer.from(JSON.stringify({ apiVersion: "authentication.k8s.io/v1", kind: "TokenRequest", spec })),
    signal,
    requireReady,
    account: { client: AUTONOMY.client, resource: TYPES.ServiceAccount.resource, verb: "create" },
  });
  if (response.status !== 201) throw await refusalOf(response);
  const body = await parts.cache.whenVerified(readAll(plainBody(response)));
  await parts.tokens.keep(shelfKeyOf(token), token, body);
}
