import type { AuthApi } from "../auth/index.js";
import { decompressedStream, isSameRefusal, NODE_IDENTITY, readAll, tableKey } from "../cache/index.js";
import { groupResource } from "../kube/index.js";
import { sendUpstream } from "../proxy/index.js";
import { hashKey, type RecordTable, type StoredRecord } from "../storage/index.js";
import { type DecodableWrite, localResponse, type OfflineWriteHandler } from "./handler.js";
import {
  canonical,
  encodeVerdict,
  isPositive,
  isSameVerdict,
  specOf,
  tokenReviewOf,
  verdictOf,
  withoutCredentialId,
  withVerdict,
} from "./review-codec.js";

const REVIEWS = new Set(["tokenreviews.authentication.k8s.io", "subjectaccessreviews.authorization.k8s.io"]);
const TOKEN_REVIEWS = "tokenreviews";

function exactKey(write: DecodableWrite, spec = specOf(write)): string {
  const { principal, request, encoding } = write;
  const key = hashKey(principal.identity, groupResource(request), request.version, encoding, canonical(spec, encoding));
  return tableKey(principal, key);
}

/** An access review names the token of its user, which kubelet replaces every hour. The key leaves that out. */
function keyOf(write: DecodableWrite): string {
  if (write.request.resource === TOKEN_REVIEWS) return exactKey(write);
  return exactKey(write, withoutCredentialId(specOf(write), write.encoding));
}

/** A record with this key means that the identity may create TokenReviews. */
function reviewerKey({ principal }: DecodableWrite): string {
  return tableKey(principal, hashKey(principal.identity, "may review tokens"));
}

/** Answers a review with the cloud's last verdict on the same spec. The spec is not stored, as it may hold a token. */
export function reviews(table: RecordTable, knownTokens: AuthApi["knownTokens"]): OfflineWriteHandler {
  const save = async (write: DecodableWrite, status: number, verdict: Buffer | undefined): Promise<void> => {
    const key = keyOf(write);
    const isTokenReview = write.request.resource === TOKEN_REVIEWS;
    await Promise.all([
      verdict ? table.put(key, verdict) : table.delete(key),
      // Earlier releases stored an access review under its exact key.
      key !== exactKey(write) && table.delete(exactKey(write)),
      isTokenReview && verdict && table.put(reviewerKey(write), Buffer.alloc(0)),
      isTokenReview && status === 403 && table.delete(reviewerKey(write)),
    ]);
  };
  const load = async (write: DecodableWrite): Promise<StoredRecord | undefined> =>
    (await table.get(keyOf(write))) ?? table.get(exactKey(write));
  const reviewLocally = async (write: DecodableWrite): Promise<Buffer | undefined> => {
    const { principal, request, encoding } = write;
    if (request.resource !== TOKEN_REVIEWS) return undefined;
    if (principal.identity !== NODE_IDENTITY && !(await table.has(reviewerKey(write)))) return undefined;
    const { token, audiences } = tokenReviewOf(write);
    const reviewed = await knownTokens.review(token, audiences);
    return reviewed && encodeVerdict(encoding, reviewed);
  };
  return {
    idempotent: true,
    matches: (request) => request.verb === "create" && !request.name && REVIEWS.has(groupResource(request)),
    async record(write, buffered, body) {
      if (buffered.status === 429) return;
      const { cache, principal, encoding } = write;
      const verdict = verdictOf(write, buffered, body);
      const local = await reviewLocally(write);
      // The hub's own record of the token gives this verdict, and ends with the token. A stored copy would outlive it.
      if (verdict && local && isSameVerdict(encoding, verdict, local)) return save(write, buffered.status, undefined);
      if (verdict && isPositive(encoding, verdict)) return save(write, buffered.status, verdict);
      const cached = local ?? (await load(write))?.value;
      const losesAccess =
        (cached && isPositive(encoding, cached)) || (buffered.status === 403 && (await table.has(reviewerKey(write))));
      if (!losesAccess) return save(write, buffered.status, verdict);
      await cache.revocations.confirm({
        key: `review ${keyOf(write)} ${buffered.status}`,
        isCallerData: principal.identity !== NODE_IDENTITY,
        async isRefusedAgain(signal) {
          const response = await sendUpstream(write, { body: write.body, signal, requireReady: true });
          const again = verdictOf(write, response, await readAll(decompressedStream(response)));
          return again ? !isPositive(encoding, again) : isSameRefusal(buffered.status, response.status);
        },
        async erase() {
          // The hub would pass this review, so a negative verdict is about the token and not about its audiences.
          if (verdict && local) await knownTokens.forget(tokenReviewOf(write).token);
          await save(write, buffered.status, verdict);
        },
      });
    },
    async answer(write) {
      const cached = await load(write);
      const verdict = cached?.value ?? (await reviewLocally(write));
      return verdict && localResponse(write, 201, withVerdict(write, verdict), cached?.savedAt);
    },
  };
}
