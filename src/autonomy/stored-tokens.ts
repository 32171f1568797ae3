/** The tokens that the node has requested for its pods, as they lie on disk. */
import { Backoff, pause, withinTime } from "../base/index.js";
import { NODE_IDENTITY, type ResetReason, Refusal, tokenKey } from "../cache/index.js";
import { editable, openEnvelope, encodingOfBytes, readTokenRequest } from "../kube/index.js";
import { type FetchParts, fetchToken } from "./fetch-dependency.js";
import type { TokenNeed } from "./dependencies.js";

const RETRY_MS = { first: 1_000, longest: 30_000 };
/** The API server's own limit for a request. */
const REQUEST_LIMIT_MS = 60_000;
/** A refusal by a ready server is believed the third time, by when the server knows the node's pods. */
const MAX_REFUSALS = 3;

/** What was asked for, by the cloud's `answer`. Nothing for a token that is not the node's, or not for a pod. */
export function requestOfToken(key: string, answer: Buffer): TokenNeed | undefined {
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
export async function renewAfterReset(parts: FetchParts, reason: ResetReason, signal: AbortSignal): Promise<void> {
  const { shelf } = parts.tokens;
  const waiting = new Map<string, { token: TokenNeed; refusals: number }>();
  for (const key of await shelf.keys()) {
    const held = await shelf.get(key);
    const token = held && requestOfToken(key, held.value);
    if (token) waiting.set(key, { token, refusals: 0 });
    if (!token || reason === "another-cluster") await shelf.delete(key);
  }
  const backoff = new Backoff(RETRY_MS.first, RETRY_MS.longest);
  while (waiting.size > 0 && !signal.aborted) {
    for (const [key, entry] of waiting) {
      try {
        await withinTime(REQUEST_LIMIT_MS, signal, (limit) => fetchToken(parts, entry.token, limit, true));
        waiting.delete(key);
      } catch (error) {
        if (!(error instanceof Refusal) || error.status >= 429) break;
        if (++entry.refusals < MAX_REFUSALS) continue;
        waiting.delete(key);
        await shelf.delete(key);
      }
    }
    if (waiting.size > 0) await pause(backoff.nextMs(), signal);
  }
}
