import { shelfKey } from "../../cache/guest-keys.js";
import type { Shelf } from "../../cache/shelf.js";
import { hashKey } from "../../cache/view-record.js";
import { type Encoding, encodingOfContentType } from "../../kube/forms.js";
import { asObject, parseObject } from "../../kube/json-text.js";
import { envelope, openEnvelope, replaceValue, valueAt } from "../../kube/protobuf-wire.js";
import { groupResource } from "../../kube/request.js";
import { localAnswer, type StandIn, type Write } from "./write.js";

const REVIEWS = new Set(["tokenreviews.authentication.k8s.io", "subjectaccessreviews.authorization.k8s.io"]);
const [SPEC, STATUS] = [2, 3];

function inKeyOrder(value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.entries(value)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([key, inner]) => [key, inKeyOrder(inner)]);
}

function keyOf({ asker, request, encoding, body }: Write): string {
  const question =
    encoding === "json" ? inKeyOrder(parseObject(body).spec) : valueAt(openEnvelope(body).raw, SPEC).toString("base64");
  return shelfKey(asker, hashKey(asker.identity, groupResource(request), request.version, encoding, question));
}

function verdictIn(encoding: Encoding, body: Buffer): Buffer {
  return encoding === "json"
    ? Buffer.from(JSON.stringify(asObject(parseObject(body).status)))
    : valueAt(openEnvelope(body).raw, STATUS);
}

function withVerdict({ encoding, body }: Write, verdict: Buffer): Buffer {
  if (encoding === "json") return Buffer.from(JSON.stringify({ ...parseObject(body), status: parseObject(verdict) }));
  const { apiVersion, kind, raw } = openEnvelope(body);
  return Buffer.concat(envelope(apiVersion, kind, [replaceValue(raw, [STATUS], verdict)]));
}

/** Gives the cloud's last answer to the same question. Only the verdict is stored, as a question may hold a token. */
export function reviews(shelf: Shelf): StandIn {
  return {
    repeatable: true,
    matches: (request) => request.verb === "create" && !request.name && REVIEWS.has(groupResource(request)),
    async learn(write, wire, body) {
      const usable = wire.status === 201 && encodingOfContentType(wire.headers["content-type"]) === write.encoding;
      if (usable) await shelf.put(keyOf(write), verdictIn(write.encoding, body));
      else if (wire.status !== 429) await shelf.delete(keyOf(write));
    },
    async answer(write) {
      const held = await shelf.get(keyOf(write));
      return held && localAnswer(write, 201, withVerdict(write, held.value), held.savedAt);
    },
  };
}
