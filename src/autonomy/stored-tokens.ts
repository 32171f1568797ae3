/** The tokens that the node has requested for its pods, as they lie on disk. */
import { Backoff, sleep, withinTime } from "../base/index.js";
import { NODE_IDENTITY, type ResetReason, tokenKey, UpstreamStatusError } from "../cache/index.js";
import { editable, encodingOfBytes, openEnvelope, readTokenRequest } from "../kube/index.js";
import type { TokenDependency } from "./dependencies.js";
import { type FetchOptions, fetchToken } from "./fetch-dependency.js";

const RETRY_MS = { first: 1_000, max: 30_000 };
/** The API server's own limit for a request. */
const REQUEST_LIMIT_MS = 60_000;
/** A refusal by a ready server is believed the third time, by when the server knows the node's pods. */
const MAX_REFUSALS = 3;

/** What was asked for, by the cloud's `answer`. Nothing for a token that is not the node's, or not for a pod. */
export function requestOfToken(key: string, answer: Buffer): TokenDependency | undefined {
  const encoding = encodingOfBytes(answer);
  const { audiences: given, boundTo } = readTokenRequest(encoding, answer);
  const request = editable(encoding === "json" ? answer : openEnvelope(answer).raw, encoding);
  const metadata = request.message(["metadata", 1]);
  const [namespace, account] = [metadata.string(["namespace", 3]), metadata.string(["name", 1])];
  // Where the request named no audience, the answer names the server's own.
  const audiences = [given, []].find(
    (asked) => tokenKey(NODE_IDENTITY, namespace, account, { audiences: asked, boundTo }) === key,
  );
  if (!audiences || boundTo.kind !== "Pod") return undefined;
  const expirationSeconds = request.message(["spec", 2]).integer(["expirationSeconds", 4]);
  return { namespace, account, audiences, expirationSeconds, boundTo: { ...boundTo, kind: "Pod" } };
}

/**
 * After a reset of the cache, erases the tokens that its cause disproves, and requests all of them again. Pods outlive
 * a restore, and kubelet would not ask for their tokens until these near their expiry.
 */
export async function renewAfterReset(options: FetchOptions, reason: ResetReason, signal: AbortSignal): Promise<void> {
  const { table } = options.tokens;
  const waiting = new Map<string, { token: TokenDependency; refusals: number }>();
  for (const key of await table.keys()) {
    const held = await table.get(key);
    const token = held && requestOfToken(key, held.value);
    if (token) waiting.set(key, { token, refusals: 0 });
    if (!token || reason === "another-cluster") await table.delete(key);
  }
  const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
  while (waiting.size > 0 && !signal.aborted) {
    for (const [key, entry] of waiting) {
      try {
        await withinTime(REQUEST_LIMIT_MS, signal, (limit) => fetchToken(options, entry.token, limit, true));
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
