/** Reads and writes TokenReviews and SubjectAccessReviews, in JSON and protobuf. A verdict is a review's `status`. */

import { isDeepStrictEqual } from "node:util";
import type { AccountToken } from "../auth/index.js";
import {
  asObject,
  type Editable,
  type Encoding,
  editable,
  encodingOfContentType,
  envelope,
  field,
  integerField,
  openEnvelope,
  parseObject,
  replaceValue,
  valueAt,
} from "../kube/index.js";
import type { BufferedResponse } from "../proxy/index.js";
import type { DecodableWrite } from "./handler.js";

const [SPEC, STATUS] = [2, 3];
const CREDENTIAL_ID = "authentication.kubernetes.io/credential-id";

export function specOf({ encoding, body }: DecodableWrite): Editable {
  return editable(encoding === "json" ? body : openEnvelope(body).raw, encoding).message(["spec", SPEC]);
}

export function tokenReviewOf(write: DecodableWrite): { token: string; audiences: string[] } {
  const spec = specOf(write);
  return { token: spec.string(["token", 1]), audiences: spec.strings(["audiences", 2]) };
}

/** An access review's spec, without the extra that names its user's token. */
export function withoutCredentialId(spec: Editable, encoding: Encoding): Editable {
  return encoding === "json"
    ? spec.edit(["extra", 5], (extra) => extra.remove([CREDENTIAL_ID, 0]))
    : spec.filter(["extra", 5], (entry) => entry.string(["key", 1]) !== CREDENTIAL_ID);
}

/** A value that is equal for equal specs, whatever the order of their JSON keys. */
export function canonical(spec: Editable, encoding: Encoding): unknown {
  return encoding === "json" ? inKeyOrder(parseObject(spec.raw)) : spec.raw.toString("base64");
}

function inKeyOrder(value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.entries(value)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([key, inner]) => [key, inKeyOrder(inner)]);
}

/** Whether the token is authenticated, or the access allowed. */
export function isPositive(encoding: Encoding, verdict: Buffer): boolean {
  const status = editable(verdict, encoding);
  return Boolean(status.boolean(["allowed", 1]) ?? status.boolean(["authenticated", 1]));
}

export function isSameVerdict(encoding: Encoding, a: Buffer, b: Buffer): boolean {
  return encoding === "json" ? isDeepStrictEqual(parseObject(a), parseObject(b)) : a.equals(b);
}

export function encodeVerdict(encoding: Encoding, { user, audiences }: AccountToken): Buffer {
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

/** The review as the client sent it, with this verdict as its `status`. */
export function withVerdict({ encoding, body }: DecodableWrite, verdict: Buffer): Buffer {
  if (encoding === "json") return Buffer.from(JSON.stringify({ ...parseObject(body), status: parseObject(verdict) }));
  const { apiVersion, kind, raw } = openEnvelope(body);
  return Buffer.concat(envelope(apiVersion, kind, [replaceValue(raw, [STATUS], verdict)]));
}

/** The verdict in the cloud's response. Nothing if the cloud refused the review itself. */
export function verdictOf(
  write: DecodableWrite,
  { status, headers }: Pick<BufferedResponse, "status" | "headers">,
  body: Buffer,
): Buffer | undefined {
  const usable = status === 201 && encodingOfContentType(headers["content-type"]) === write.encoding;
  return usable ? verdictIn(write.encoding, body) : undefined;
}
