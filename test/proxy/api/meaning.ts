import { fieldsOf, valueAt } from "../../../src/kube/codec/protobuf-wire.js";

/** Go's name for the time since an object was made, as in a Table's cell. */
const AGE = /^(\d+[smhd])+$/;
/** Differ between two writes of the same thing. */
const MADE_BY_A_WRITE = new Set(["uid", "resourceVersion", "creationTimestamp", "time"]);

/**
 * An answer, less what differs between two answers of the API server itself: a list's own version, the text of a
 * continue token, ages, the timing of bookmarks and the order of a watch's first events.
 */
export function meaningOf(answer, { watch = false, write = false } = {}) {
  const type = answer.headers["content-type"];
  const isStream = watch && answer.status === 200;
  let body = answer.text;
  if (type?.includes("protobuf")) body = isStream ? protobufEvents(answer.decoded) : protobufBody(answer.decoded);
  else if (type?.includes("yaml")) body = body.replace(/^ {2}resourceVersion: .*$/m, "");
  else if (type?.includes("json") && body) body = isStream ? jsonEvents(body) : jsonBody(body, write);
  return { status: answer.status, type, body };
}

function parse(text, write = false) {
  const exact = text.replace(/(?<=":\s*)-?\d{16,}(?=\s*[,}])/g, '"integer $&"');
  return JSON.parse(exact, (key, value) => {
    if (key === "cells") return value.map((cell) => (AGE.test(cell) ? "an age" : cell));
    // A version that is too large is refused with the present one in the text.
    if (key === "message") return String(value).replace(/current: \d+/, "current");
    return write && MADE_BY_A_WRITE.has(key) ? typeof value : value;
  });
}

function jsonBody(text, write) {
  const body = parse(text, write);
  if (body?.metadata && ("items" in body || "rows" in body)) {
    body.metadata.resourceVersion &&= body.metadata.resourceVersion.replace(/^[1-9]\d*$/, "a version");
    body.metadata.continue &&= "a token";
  }
  return body;
}

function jsonEvents(text) {
  const events = text
    .split("\n")
    .filter(Boolean)
    .map((line) => parse(line))
    .filter(({ type }) => type !== "BOOKMARK");
  const columns = events.map(({ object }) => object.columnDefinitions);
  for (const { object } of events) delete object.columnDefinitions;
  const nameOf = ({ object }) => (object.rows?.[0].object ?? object).metadata.name ?? "";
  return { columns, events: events.sort((a, b) => nameOf(a).localeCompare(nameOf(b))) };
}

function protobufBody(bytes) {
  if (!bytes.toString("latin1").startsWith("k8s\0")) return bytes.toString("base64");
  const envelope = bytes.subarray(4);
  const type = valueAt(envelope, 1).toString();
  if (!/(?<!APIResource)List$/.test(type)) return bytes.toString("latin1");
  const [metadata, ...items] = fieldsOf(valueAt(envelope, 2));
  const [version, token, remaining] = [2, 3, 4].map((number) => valueAt(metadata.value, number));
  const position = [version.length > 0, token.length > 0, remaining.toString("hex")];
  return { type, position, items: items.map(({ whole }) => whole.toString("latin1")) };
}

function protobufEvents(bytes) {
  const frames = [];
  for (let at = 0; at < bytes.length; at += 4 + bytes.readUInt32BE(at)) {
    frames.push(bytes.toString("latin1", at + 4, at + 4 + bytes.readUInt32BE(at)));
  }
  return frames.filter((frame) => !frame.includes("BOOKMARK")).sort();
}
