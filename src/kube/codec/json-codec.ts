import { Chunks } from "./chunks.js";
import {
  type Codec,
  INITIAL_EVENTS_END,
  isChange,
  kindOfBareItems,
  type ListEnvelope,
  type ListPosition,
  type ListReader,
  type Metadata,
  type ObjectResponse,
  parseVersion,
  type RawObject,
  type WatchEvent,
  WireError,
} from "./codec.js";
import {
  asObject,
  asString,
  children,
  type JsonObject,
  ListSplitter,
  member,
  onOneLine,
  parseObject,
  replaceMember,
} from "./json-text.js";
import { JSON_TYPE, META_API_VERSION } from "./representations.js";

const COMMA = Buffer.from(",");
const EVENT_END = Buffer.from("}\n");
/** The start of a built-in object. A custom resource has sorted keys, and so starts with `apiVersion`. */
const BUILT_IN_PREFIX = /^\{"kind":"\w+","apiVersion":"[^"]+",/;
/** A group name has at most 253 characters, and a kind and a version 63 each. */
const MAX_PREFIX_BYTES = 512;

function itemOf(raw: Buffer, object: JsonObject, bare: boolean): RawObject {
  const { namespace, name, uid, resourceVersion } = asObject(object.metadata);
  const version = parseVersion(resourceVersion);
  return { namespace: asString(namespace), name: asString(name), uid: asString(uid), version, raw, bare };
}

function rowOf(raw: Buffer): RawObject {
  return itemOf(onOneLine(raw), asObject(parseObject(raw).object), false);
}

function listReader(): ListReader {
  const splitter = new ListSplitter();
  let itemKind: string | undefined;
  const read = (raw: Buffer): RawObject => {
    if (splitter.arrayName === "rows") return rowOf(raw);
    const object = parseObject(raw);
    itemKind ??= asString(object.kind) || undefined;
    return itemOf(onOneLine(raw), object, object.kind === undefined);
  };
  return {
    push: (chunk) => splitter.push(chunk).map(read),
    end() {
      const list = splitter.end();
      const [kind, apiVersion, metadata] = [asString(list.kind), asString(list.apiVersion), asObject(list.metadata)];
      if (!kind || !("items" in list || "rows" in list)) throw new WireError("the answer is not a list");
      const listEnvelope: ListEnvelope = { apiVersion, kind, itemKind };
      if ("rows" in list) Object.assign(listEnvelope, { itemKind: kind, columns: list.columnDefinitions });
      else if (Object.keys(list)[0] === "kind") listEnvelope.itemKind ??= kindOfBareItems(kind);
      else listEnvelope.spellsContinue = "continue" in metadata;
      const position = { version: parseVersion(metadata.resourceVersion), continueToken: asString(metadata.continue) };
      return { listEnvelope, position };
    },
  };
}

function readObject(body: Buffer, object = parseObject(body)): ObjectResponse {
  const [kind, apiVersion] = [asString(object.kind), asString(object.apiVersion)];
  if (kind === "Status" && apiVersion === "v1") {
    const { name, uid } = asObject(object.details);
    return { kind: "status", name: asString(name), uid: asString(uid) };
  }
  const listEnvelope: ListEnvelope = { apiVersion, kind, itemKind: kind };
  const raw = onOneLine(body);
  if (kind === "Table" && apiVersion === META_API_VERSION) {
    const rows = member(raw, "rows") ?? Buffer.alloc(0);
    const [row, another] = children(rows);
    if (!row || another) throw new WireError("a Table of one object must have one row");
    const item = rowOf(Buffer.from(rows.subarray(row.start, row.end)));
    return { kind: "object", item, listEnvelope: { ...listEnvelope, columns: object.columnDefinitions } };
  }
  const prefix = apiVersion !== META_API_VERSION && BUILT_IN_PREFIX.exec(raw.toString("latin1", 0, MAX_PREFIX_BYTES));
  const listed = prefix ? Buffer.concat([raw.subarray(0, 1), raw.subarray(prefix[0].length)]) : raw;
  return { kind: "object", item: itemOf(listed, object, Boolean(prefix)), listEnvelope };
}

function readEvent(line: Buffer): WatchEvent {
  const event = parseObject(line);
  const [{ type }, object] = [event, asObject(event.object)];
  if (type === "ERROR") return { type, code: Number(object.code), message: asString(object.message) };
  if (type === "BOOKMARK") return { type, version: parseVersion(asObject(object.metadata).resourceVersion) };
  const raw = member(line, "object");
  const parsed = raw && readObject(raw, object);
  if (!isChange(type) || parsed?.kind !== "object") throw new WireError("the line is not a watch event");
  return { type, item: parsed.item, kind: parsed.listEnvelope.kind };
}

function watchReader(): (chunk: Buffer) => WatchEvent[] {
  const line = new Chunks();
  return (chunk) => {
    const events: WatchEvent[] = [];
    let from = 0;
    for (let end = chunk.indexOf("\n"); end >= 0; end = chunk.indexOf("\n", from)) {
      line.add(chunk.subarray(from, end));
      if (line.length > 0) events.push(readEvent(line.take()));
      from = end + 1;
    }
    line.add(chunk.subarray(from));
    return events;
  };
}

/** The object's text without its closing brace, so that one more member can follow. */
function unclosedJson(object: object): string {
  return JSON.stringify(object).slice(0, -1);
}

function listParts(
  listEnvelope: ListEnvelope,
  position: ListPosition,
  items: readonly RawObject[],
  arrayName: string,
): Buffer[] {
  const metadata = {
    resourceVersion: String(position.version),
    continue: position.continueToken || (listEnvelope.spellsContinue ? "" : undefined),
    remainingItemCount: position.remaining,
  };
  const head = unclosedJson({
    kind: listEnvelope.kind,
    apiVersion: listEnvelope.apiVersion,
    metadata,
    columnDefinitions: listEnvelope.columns,
  });
  if (items.length === 0 && listEnvelope.kind === "PartialObjectMetadataList")
    return [Buffer.from(`${head},"items":null}\n`)];
  const parts: Buffer[] = [Buffer.from(`${head},"${arrayName}":[`)];
  for (const item of items) {
    if (parts.length > 1) parts.push(COMMA);
    parts.push(item.raw);
  }
  parts.push(Buffer.from("]}\n"));
  return parts;
}

function writeObject(listEnvelope: ListEnvelope, item: RawObject): Buffer {
  if (!item.bare) return item.raw;
  const type = unclosedJson({ kind: listEnvelope.itemKind, apiVersion: listEnvelope.apiVersion });
  return Buffer.concat([Buffer.from(`${type},`), item.raw.subarray(1)]);
}

function frame(type: string, object: Buffer): Buffer {
  return Buffer.concat([Buffer.from(`{"type":"${type}","object":`), object, EVENT_END]);
}

function jsonText(value: unknown): Buffer {
  return Buffer.from(JSON.stringify(value));
}

function metadataOf(object: unknown): Metadata {
  const { labels, finalizers, deletionTimestamp, deletionGracePeriodSeconds } = asObject(asObject(object).metadata);
  return {
    labels: new Map(Object.entries(asObject(labels)).map(([key, value]) => [key, asString(value)])),
    removable: !deletionGracePeriodSeconds && !(Array.isArray(finalizers) && finalizers.length > 0),
    terminating: Boolean(deletionTimestamp),
  };
}

function versionSetter(path: string[]): Codec["withVersion"] {
  return (item, resourceVersion) => ({ ...item, raw: replaceMember(item.raw, path, jsonText(resourceVersion)) });
}

export const jsonCodec: Codec = {
  contentType: JSON_TYPE,
  watchContentType: JSON_TYPE,
  listReader,
  watchReader,
  readObject: (body) => readObject(body),
  writeList: (listEnvelope, position, items) => listParts(listEnvelope, position, items, "items"),
  writeObject,
  writeEvent: (listEnvelope, type, item) => frame(type, writeObject(listEnvelope, item)),
  writeBookmark({ itemKind, apiVersion }, version, endsInitialEvents) {
    const annotations = endsInitialEvents ? { [INITIAL_EVENTS_END]: "true" } : undefined;
    const metadata = { resourceVersion: String(version), annotations };
    return frame("BOOKMARK", jsonText({ kind: itemKind, apiVersion, metadata }));
  },
  writeError: (status) => frame("ERROR", jsonText(status)),
  writeStatus: (status) => Buffer.from(`${JSON.stringify(status)}\n`),
  withVersion: versionSetter(["metadata", "resourceVersion"]),
  metadata: (item) => metadataOf({ metadata: parseObject(member(item.raw, "metadata") ?? Buffer.from("{}")) }),
  stringAt: (raw, path) => asString(path.reduce<unknown>((value, [name]) => asObject(value)[name], parseObject(raw))),
};

function table(listEnvelope: ListEnvelope, version: number, rows: RawObject[], withColumns: boolean): Buffer {
  const parts = listParts(
    { ...listEnvelope, columns: withColumns ? listEnvelope.columns : null },
    { version },
    rows,
    "rows",
  );
  return Buffer.concat(parts).subarray(0, -1);
}

/** A Table is JSON whose items are rows, and a single object is a Table of one row. */
export const tableCodec: Codec = {
  ...jsonCodec,
  writeList: (listEnvelope, position, items) => listParts(listEnvelope, position, items, "rows"),
  writeObject: (listEnvelope, item) => table(listEnvelope, item.version, [item], true),
  writeEvent: (listEnvelope, type, item, first) => frame(type, table(listEnvelope, item.version, [item], first)),
  writeBookmark: (listEnvelope, version) => frame("BOOKMARK", table(listEnvelope, version, [], false)),
  withVersion: versionSetter(["object", "metadata", "resourceVersion"]),
  metadata: (item) => metadataOf(parseObject(item.raw).object),
};
