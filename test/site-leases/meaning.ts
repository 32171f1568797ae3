/** An answer about Leases, less what must differ between the API server and the site. */
import { parse as parseYaml } from "yaml";
import { fieldsOf, integerIn, openEnvelope, valueAt, valuesAt } from "../../src/kube/codec/protobuf-wire.js";
import { readableObject } from "../../src/kube/schema/readable.js";
import type { Answer, Json } from "../lab/index.js";

const text = (raw: Buffer, ...path: number[]): string => valueAt(raw, ...path).toString();

function fromProtobuf(body: Buffer): Json {
  const { apiVersion, kind, raw } = openEnvelope(body);
  if (kind.endsWith("List")) {
    const items = valuesAt(raw, 2).map((item) => readableObject(apiVersion, kind.replace(/List$/, ""), item));
    return { apiVersion, kind, metadata: { resourceVersion: text(raw, 1, 2) }, items };
  }
  if (kind !== "Status") return readableObject(apiVersion, kind, raw);
  const causes = valuesAt(valueAt(raw, 5), 4).map((cause) => ({ reason: text(cause, 1), field: text(cause, 3) }));
  const details = {
    name: text(raw, 5, 1),
    group: text(raw, 5, 2),
    kind: text(raw, 5, 3),
    uid: text(raw, 5, 6),
    causes,
  };
  return {
    kind,
    status: text(raw, 2),
    message: text(raw, 3),
    reason: text(raw, 4),
    details,
    code: integerIn(fieldsOf(raw), 6),
  };
}

/** Messages are compared where programs match on them: that a Lease is missing, exists or has been modified. */
function essenceOfStatus({ status, reason, code, message = "", details }: Json): Json {
  const isKnownText = /^leases.* (not found|already exists)$|has been modified/.test(message);
  const causes = (details?.causes ?? [])
    .filter((cause) => cause.reason)
    .map((cause) => `${cause.field} ${cause.reason}`);
  const about = details?.name
    ? { ...details, uid: Boolean(details.uid), causes: [...new Set(causes)].sort() }
    : undefined;
  return { status, reason, code, about, message: isKnownText && message };
}

export function essenceOf(object: Json): Json {
  if (object?.kind === "Status") return essenceOfStatus(object);
  const age = (cell: string) => (/^(\d+[sm])+$/.test(cell) ? "an age" : cell);
  return JSON.parse(JSON.stringify(object), (key, value) => {
    if (key === "managedFields" || key === "description") return undefined;
    if (key === "cells") return value.map(age);
    if (key === "uid" && /^(?!0{8})[\da-f-]{36}$/.test(value)) return "a uid";
    if (key === "resourceVersion") return value.replace(/^[1-9]\d+$/, "a version");
    if (key.endsWith("Timestamp") && Math.abs(Date.parse(value) - Date.now()) < 600_000)
      return value.replace(/\d/g, "0");
    if (key === "name") return value.replace(/^made-[a-z\d]{5}$/, "a generated name");
    // Before 1.34 the server writes a time that is not set.
    return key === "creationTimestamp" && value === null ? undefined : value;
  });
}

export function objectIn({ headers, decoded, text: body }: Answer): Json {
  const type = headers["content-type"] ?? "";
  if (type.includes("protobuf")) return fromProtobuf(decoded);
  return type.includes("yaml") ? parseYaml(body) : JSON.parse(body);
}

export function eventOf(event: Json): Json {
  const { type, object } = Buffer.isBuffer(event)
    ? { type: text(event, 1), object: fromProtobuf(valueAt(event, 2, 1)) }
    : event;
  // The server's bookmark has an empty spec, and some releases add annotations of their own.
  if (type !== "BOOKMARK") return { type, object: essenceOf(object) };
  return object.metadata.annotations?.["k8s.io/initial-events-end"] ? { type, kind: object.kind } : undefined;
}

function eventsIn({ headers, decoded, text: body }: Answer): Json[] {
  const frames = [];
  if (!headers["content-type"].includes("protobuf"))
    frames.push(
      ...body
        .split("\n")
        .filter(Boolean)
        .map((line) => JSON.parse(line)),
    );
  else
    for (let at = 0; at < decoded.length; at += 4 + decoded.readUInt32BE(at))
      frames.push(decoded.subarray(at + 4, at + 4 + decoded.readUInt32BE(at)));
  const events = frames.flatMap((frame) => eventOf(frame) ?? []);
  // The server sends the first events in any order, and a Table's columns with the first of them.
  const columns = events.map(({ object }) => object?.columnDefinitions);
  for (const { object } of events) delete object?.columnDefinitions;
  const nameOf = ({ object }: Json): string => (object?.rows?.[0].object ?? object)?.metadata?.name ?? "~";
  return [columns, events.sort((a, b) => (nameOf(a) < nameOf(b) ? -1 : 1))];
}

export function meaningOf(answer: Answer, isWatch = false): Json {
  const { status, headers } = answer;
  // The server's router answers some paths in plain text.
  if (status === 405 || (status === 404 && !answer.text.includes("leases"))) return { status };
  const body = isWatch && status === 200 ? eventsIn(answer) : essenceOf(objectIn(answer));
  // An error may come in JSON, which every client reads.
  if (status >= 400) return { status, body };
  const warnings = headers.warning
    ?.split(", ")
    .filter((warning) => warning.includes("unknown field"))
    .sort();
  return { status, type: headers["content-type"], body, warnings: warnings ?? [] };
}
