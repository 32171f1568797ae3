import { isSameRefusal, NODE_IDENTITY, plainBody, readAll, tableKey } from "../cache/index.js";
import {
  asObject,
  type Encoding,
  editable,
  encodingOfContentType,
  envelope,
  field,
  groupResource,
  integerField,
  openEnvelope,
  parseObject,
  replaceValue,
  valueAt,
} from "../kube/index.js";
import { type BufferedResponse, sendUpstream } from "../proxy/index.js";
import { hashKey, type RecordTable, type StoredRecord } from "../storage/index.js";
import { type DecodableWrite, localResponse, type OfflineWriteHandler } from "./handler.js";

const REVIEWS = new Set(["tokenreviews.authentication.k8s.io", "subjectaccessreviews.authorization.k8s.io"]);
const [SPEC, STATUS] = [2, 3];
const TOKEN_REVIEWS = "tokenreviews";
const CREDENTIAL_ID = "authentication.kubernetes.io/credential-id";

export interface ReviewedToken {
  user: { username: string; uid: string; groups: string[]; extra: Record<string, string[]> };
  audiences: string[];
}

/** What a TokenReview would find, for a token that the hub knows to be good. */
export type ReviewToken = (token: string, audiences: string[]) => Promise<ReviewedToken | undefined>;

function inKeyOrder(value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.entries(value)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([key, inner]) => [key, inKeyOrder(inner)]);
}

/** The key of the question as it was asked. */
function keyOf(write: DecodableWrite, spec = specOf(write)): string {
  const { principal, request, encoding } = write;
  const question = encoding === "json" ? inKeyOrder(parseObject(spec)) : spec.toString("base64");
  return tableKey(principal, hashKey(principal.identity, groupResource(request), request.version, encoding, question));
}

function specOf({ encoding, body }: DecodableWrite): Buffer {
  return editable(encoding === "json" ? body : openEnvelope(body).raw, encoding).message(["spec", SPEC]).raw;
}

/** An access review names the token of its user, which kubelet replaces every hour. The key leaves that out. */
function keyForAnyToken(write: DecodableWrite): string {
  if (write.request.resource === TOKEN_REVIEWS) return keyOf(write);
  const spec = editable(specOf(write), write.encoding);
  const without =
    write.encoding === "json"
      ? spec.edit(["extra", 5], (extra) => extra.remove([CREDENTIAL_ID, 0]))
      : spec.filter(["extra", 5], (entry) => entry.string(["key", 1]) !== CREDENTIAL_ID);
  return keyOf(write, without.raw);
}

/** Says that this identity may create TokenReviews. */
function reviewerKey({ principal }: DecodableWrite): string {
  return tableKey(principal, hashKey(principal.identity, "may review tokens"));
}

/** Whether the token is authenticated, or the access allowed. */
function isYes(encoding: Encoding, verdict: Buffer): boolean {
  const status = editable(verdict, encoding);
  return Boolean(status.boolean(["allowed", 1]) ?? status.boolean(["authenticated", 1]));
}

function encodeVerdict(encoding: Encoding, { user, audiences }: ReviewedToken): Buffer {
  if (encoding === "json") return Buffer.from(JSON.stringify({ authenticated: true, user, audiences }));
  const extra = Object.entries(user.extra).map(([key, values]) =>
    field(4, field(1, key), field(2, ...values.map((value) => field(1, value)))),
  );
  return Buffer.concat([
    integerField(1, 1),
    field(2, field(1, user.username), field(2, user.uid), ...user.groups.map((group) => field(3, group)), ...extra),
    field(3, ""),
    ...audiences.map((audience) => field(4, audience)),
  ]);
}

function verdictIn(encoding: Encoding, body: Buffer): Buffer {
  return encoding === "json"
    ? Buffer.from(JSON.stringify(asObject(parseObject(body).status)))
    : valueAt(openEnvelope(body).raw, STATUS);
}

function withVerdict({ encoding, body }: DecodableWrite, verdict: Buffer): Buffer {
  if (encoding === "json") return Buffer.from(JSON.stringify({ ...parseObject(body), status: parseObject(verdict) }));
  const { apiVersion, kind, raw } = openEnvelope(body);
  return Buffer.concat(envelope(apiVersion, kind, [replaceValue(raw, [STATUS], verdict)]));
}

/** The cloud's verdict; nothing if it refused the review itself. */
function verdictOf(
  write: DecodableWrite,
  { status, headers }: Pick<BufferedResponse, "status" | "headers">,
  body: Buffer,
): Buffer | undefined {
  const usable = status === 201 && encodingOfContentType(headers["content-type"]) === write.encoding;
  return usable ? verdictIn(write.encoding, body) : undefined;
}

/** Gives the cloud's last answer to the same question. Only the verdict is stored, as a question may hold a token. */
export function reviews(table: RecordTable, reviewToken: ReviewToken): OfflineWriteHandler {
  const save = async (write: DecodableWrite, status: number, verdict: Buffer | undefined): Promise<void> => {
    const key = keyForAnyToken(write);
    const isTokenReview = write.request.resource === TOKEN_REVIEWS;
    await Promise.all([
      verdict ? table.put(key, verdict) : table.delete(key),
      // Earlier releases kept an access review under the question as it was asked.
      key !== keyOf(write) && table.delete(keyOf(write)),
      isTokenReview && verdict && table.put(reviewerKey(write), Buffer.alloc(0)),
      isTokenReview && status === 403 && table.delete(reviewerKey(write)),
    ]);
  };
  const load = async (write: DecodableWrite): Promise<StoredRecord | undefined> =>
    (await table.get(keyForAnyToken(write))) ?? table.get(keyOf(write));
  const reviewLocally = async (write: DecodableWrite): Promise<Buffer | undefined> => {
    const { principal, request, encoding } = write;
    if (request.resource !== TOKEN_REVIEWS) return undefined;
    if (principal.identity !== NODE_IDENTITY && !(await table.has(reviewerKey(write)))) return undefined;
    const spec = editable(specOf(write), encoding);
    const reviewed = await reviewToken(spec.string(["token", 1]), spec.strings(["audiences", 2]));
    return reviewed && encodeVerdict(encoding, reviewed);
  };
  return {
    idempotent: true,
    matches: (request) => request.verb === "create" && !request.name && REVIEWS.has(groupResource(request)),
    async record(write, buffered, body) {
      if (buffered.status === 429) return;
      const { cache, cloud, principal, encoding } = write;
      const verdict = verdictOf(write, buffered, body);
      if (verdict && isYes(encoding, verdict)) return save(write, buffered.status, verdict);
      const cached = (await load(write))?.value ?? (await reviewLocally(write));
      const losesYes = cached
        ? isYes(encoding, cached)
        : buffered.status === 403 && (await table.has(reviewerKey(write)));
      if (!losesYes) return save(write, buffered.status, verdict);
      await cache.revocations.confirm({
        key: `review ${keyForAnyToken(write)} ${buffered.status}`,
        isCallers: principal.identity !== NODE_IDENTITY,
        async isRefusedAgain(signal) {
          const response = await sendUpstream(cloud, write, { body: write.body, signal, requireReady: true });
          const again = verdictOf(write, response, await readAll(plainBody(response)));
          return again ? !isYes(encoding, again) : isSameRefusal(buffered.status, response.status);
        },
        erase: () => save(write, buffered.status, verdict),
      });
    },
    async answer(write) {
      const cached = await load(write);
      const verdict = cached?.value ?? (await reviewLocally(write));
      return verdict && localResponse(write, 201, withVerdict(write, verdict), cached?.savedAt);
    },
  };
}
