/** Works out the object that a patch or update asks for. Errors have the API server's status codes. */
import { isDeepStrictEqual } from "node:util";
import mergePatch from "tiny-merge-patch";
import {
  asObject,
  type Encoding,
  encodingOfContentType,
  type JsonObject,
  openEnvelope,
  WireError,
} from "../../kube/index.js";
import type { Write } from "../../proxy/index.js";
import type { Edits, KeyFilter } from "../journal/changes.js";
import { jsonOf, type Kind } from "./objects.js";
import { isObject, refuse, strategicMerge } from "./strategic-merge.js";

const PATCH_TYPES = new Map([
  ["application/json-patch+json", "json-patch"],
  ["application/merge-patch+json", "merge"],
  ["application/strategic-merge-patch+json", "strategic"],
] as const);
/** The API server takes these too, but the hub cannot apply them. */
const OTHER_TYPES = { patch: /^application\/apply-patch\+(yaml|cbor)$/, update: /^application\/(yaml|cbor)$/ };
/** The API server's limits on a JSON patch. */
const JSON_PATCH_LIMITS = { operations: 10_000, copiedBytes: 3 * 1024 * 1024 };

export type Format = Encoding | "json-patch" | "merge" | "strategic";
type Sent = Pick<Write, "request" | "contentType" | "body">;

/** Undefined for a format that only the cloud can apply. */
export function formatOf({ request, contentType }: Sent): Format | undefined {
  const type = contentType.split(";")[0]?.trim() ?? "";
  const isPatch = request.verb === "patch";
  const format = isPatch ? PATCH_TYPES.get(type as never) : type ? encodingOfContentType(type) : "json";
  if (format || OTHER_TYPES[isPatch ? "patch" : "update"].test(type)) return format;
  return refuse(415, "the body of the request was in an unknown format");
}

export async function requestedObject(
  kind: Kind,
  current: JsonObject,
  format: Format,
  body: Buffer,
): Promise<JsonObject> {
  if (format === "protobuf") return fromProtobuf(kind, body);
  const sent = parse(body);
  if (format === "json-patch") return applyJsonPatch(current, sent);
  if (!isObject(sent)) return refuse(400, "the body is not a JSON object");
  if (format === "json") return sent;
  if (format === "merge") return asObject(mergePatch(current, sent));
  // The API server ignores the kind in a strategic merge patch.
  return { ...strategicMerge(current, sent), apiVersion: kind.apiVersion, kind: kind.kind };
}

/** The labels and annotations that a patch names, whether or not it changes them. "all" if it replaces the whole map. */
export function namedKeys({ request, body }: Sent): Record<keyof Edits, Set<string> | "all"> {
  if (request.verb === "update") return { labels: "all", annotations: "all", drivers: "all" };
  const patch = parseOrNothing(body);
  const under = (part: string): Set<string> | "all" => {
    if (!Array.isArray(patch)) {
      const map = asObject(asObject(patch).metadata)[part];
      return map === undefined ? new Set() : isObject(map) && !map.$patch ? new Set(Object.keys(map)) : "all";
    }
    const paths = patch
      .flatMap((each) => (each?.op === "test" ? [] : each?.op === "move" ? [each.from, each.path] : [each?.path]))
      .map((path) => tokensOf(String(path)))
      .filter((tokens) => ["metadata", part].every((token, depth) => (tokens[depth] ?? token) === token));
    return paths.some((tokens) => tokens.length <= 2) ? "all" : new Set(paths.map((tokens) => tokens[2] ?? ""));
  };
  const [labels, annotations] = [under("labels"), under("annotations")];
  return { labels, annotations, drivers: new Set() };
}

/** Picks the keys that a write sets or removes. It reads the body only if it is asked. */
export function overwrittenBy(write: Sent): KeyFilter {
  let named: ReturnType<typeof namedKeys> | undefined;
  return (part, key) => {
    named ??= namedKeys(write);
    return named[part] === "all" || named[part].has(key);
  };
}

function parseOrNothing(body: Buffer): unknown {
  try {
    return JSON.parse(body.toString());
  } catch {
    return undefined;
  }
}

function parse(body: Buffer): unknown {
  if (parseOrNothing(body) === undefined) return refuse(400, "the body is not valid JSON");
  return JSON.parse(body.toString(), (key, value) =>
    key === "__proto__" ? refuse(422, `invalid key: ${key}`) : value,
  );
}

function fromProtobuf(kind: Kind, body: Buffer): JsonObject {
  try {
    const { raw, ...type } = openEnvelope(body);
    return { ...jsonOf(kind, raw, "protobuf"), ...type };
  } catch (error) {
    if (![WireError, RangeError, SyntaxError].some((type) => error instanceof type)) throw error;
    return refuse(400, `the body is not a ${kind.kind} in protobuf`);
  }
}

async function applyJsonPatch(current: JsonObject, operations: unknown): Promise<JsonObject> {
  if (!Array.isArray(operations) || !operations.every(isObject))
    return refuse(400, "a JSON patch is a list of operations");
  if (operations.length > JSON_PATCH_LIMITS.operations)
    return refuse(413, `The allowed maximum operations in a JSON patch is ${JSON_PATCH_LIMITS.operations}`);
  const { applyPatch } = await import("rfc6902");
  // The wrapper lets an operation replace the whole object.
  const document = { root: structuredClone(current) };
  let copiedBytes = 0;
  for (const [index, operation] of operations.entries()) {
    const fail = (): never => refuse(422, `operation ${index + 1} of the JSON patch cannot be applied`);
    /** The library would follow inherited members such as `toString`, so each path is checked first. */
    const locate = (pointer: unknown): { path: string; value: unknown } => {
      if (typeof pointer !== "string" || !/^(\/|$)/.test(pointer)) return fail();
      const value = ["root", ...tokensOf(pointer)].reduce<unknown>((parent, token) => {
        const isMember = Array.isArray(parent) ? /^(\d+|-)$/.test(token) : isObject(parent) && token !== "__proto__";
        if (!isMember) return fail();
        return Object.hasOwn(parent as object, token) ? asObject(parent)[token] : undefined;
      }, document);
      return { path: `/root${pointer}`, value };
    };
    const { op, value = null } = operation;
    const target = locate(operation.path);
    const from = op === "move" || op === "copy" ? locate(operation.from) : undefined;
    if (op === "copy") copiedBytes += JSON.stringify(from?.value ?? null).length;
    if (copiedBytes > JSON_PATCH_LIMITS.copiedBytes || (from && from.value === undefined)) fail();
    if (op === "remove" && target.value === undefined) fail();
    // The API server takes a missing member for null, and lets `replace` add one.
    if (op === "test") {
      if (!isDeepStrictEqual(target.value ?? null, value)) fail();
      continue;
    }
    const isAddition = op === "replace" && target.value === undefined && !/\/(\d+|-)$/.test(target.path);
    const step = { op: isAddition ? "add" : op, path: target.path, from: from?.path, value };
    if (applyPatch(document, [step as never])[0]) fail();
  }
  return isObject(document.root) ? document.root : refuse(422, "the JSON patch leaves no object");
}

function tokensOf(pointer: string): string[] {
  return pointer
    .split("/")
    .slice(1)
    .map((token) => token.replaceAll("~1", "/").replaceAll("~0", "~"));
}
