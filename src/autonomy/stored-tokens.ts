/** Reads and renews the stored service account tokens that the node requested for its pods. */
import { Backoff, sleep, withinTime } from "../base/index.js";
import { NODE_IDENTITY, type ResetReason, tokenKey, UpstreamStatusError } from "../cache/index.js";
import {
  editable,
  encodingOfBytes,
  METADATA,
  OBJECT,
  openEnvelope,
  readTokenRequest,
  TOKEN_REQUEST_SPEC,
} from "../kube/index.js";
import type { TokenDependency } from "./dependencies.js";
import { type FetchOptions, fetchToken } from "./fetch-dependency.js";

const RETRY_MS = { first: 1_000, max: 30_000 };
/** The API server's own limit for a request. */
const REQUEST_TIMEOUT_MS = 60_000;
/** A token is deleted at the third refusal by a ready API server. By then its authorizer knows the node's pods. */
const MAX_REFUSALS = 3;

/** Rebuilds the TokenRequest from its stored response. Undefined unless the node requested it for a pod. */
export function requestOfToken(key: string, answer: Buffer): TokenDependency | undefined {
  const encoding = encodingOfBytes(answer);
  const { audiences: granted, boundTo } = readTokenRequest(encoding, answer);
  const request = editable(encoding === "json" ? answer : openEnvelope(answer).raw, encoding);
  const metadata = request.message(OBJECT.metadata);
  const [namespace, account] = [metadata.string(METADATA.namespace), metadata.string(METADATA.name)];
  // If the request named no audience, the response names the API server's default.
  const audiences = [granted, []].find(
    (requested) => tokenKey(NODE_IDENTITY, namespace, account, { audiences: requested, boundTo }) === key,
  );
  if (!audiences || boundTo.kind !== "Pod") return undefined;
  const expirationSeconds = request.message(OBJECT.spec).integer(TOKEN_REQUEST_SPEC.expirationSeconds);
  return { namespace, account, audiences, expirationSeconds, boundTo: { ...boundTo, kind: "Pod" } };
}

/**
 * Requests every token again after a reset of the cache, and first deletes those that the reset made invalid. Pods
 * outlive a restore of the cluster, and kubelet would not renew their tokens until they nearly expire.
 */
export async function renewAfterReset(options: FetchOptions, reason: ResetReason, signal: AbortSignal): Promise<void> {
  const { table } = options.tokens;
  const waiting = new Map<string, { token: TokenDependency; refusals: number }>();
  for (const key of await table.keys()) {
    const stored = await table.get(key);
    const token = stored && requestOfToken(key, stored.value);
    if (token) waiting.set(key, { token, refusals: 0 });
    if (!token || reason === "another-cluster") await table.delete(key);
  }
  const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
  while (waiting.size > 0 && !signal.aborted) {
    for (const [key, entry] of waiting) {
      try {
        await withinTime(REQUEST_TIMEOUT_MS, signal, (limit) => fetchToken(options, entry.token, limit, true));
        waiting.delete(key);
      } catch (error) {
        if (!(error instanceof UpstreamStatusError) || error.status >= 429) break;
        if (++entry.refusals < MAX_REFUSALS) continue;
        waiting.delete(key);
        await table.delete(key);
      }
    }
    if (waiting.size > 0) await sleep(backoff.nextMs(), signal);
  }
}
