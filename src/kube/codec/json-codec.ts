import { Chunks } from "./chunks.js";
import {
  type Codec,
  INITIAL_EVENTS_END,
  type Item,
  isChange,
  kindOfBareItems,
  type ListPosition,
  type ListReader,
  type Metadata,
  type ObjectAnswer,
  parseVersion,
  type Shell,
  type WatchEvent,
  WireError,
} from "./codec.js";
import { JSON_TYPE, META_API_VERSION } from "./representations.js";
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

const COMMA = Buffer.from(",");
const EVENT_END = Buffer.from("}\n");
/** How a Go type starts. A custom resource, whose keys are sorted, starts with `apiVersion`. */
const GO_TYPE_PREFIX = /^\{"kind":"\w+","apiVersion":"[^"]+",/;
/** A group name has at most 253 characters, and a kind and a version 63 each. */
const LONGEST_TYPE_PREFIX = 512;

function itemOf(raw: Buffer, object: JsonObject, bare: boolean): Item {
  const { namespace, name, uid, resourceVersion } = asObject(object.metadata);
  const version = parseVersion(resourceVersion);
  return { namespace: asString(namespace), name: asString(name), uid: asString(uid), version, raw, bare };
}

function rowOf(raw: Buffer): Item {
  return itemOf(onOneLine(raw), asObject(parseObject(raw).object), false);
}

function listReader(): ListReader {
  const splitter = new ListSplitter();
  let itemKind: string | undefined;
  const read = (raw: Buffer): Item => {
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
      const shell: Shell = { apiVersion, kind, itemKind };
      if ("rows" in list) Object.assign(shell, { itemKind: kind, columns: list.columnDefinitions });
      else if (Object.keys(list)[0] === "kind") shell.itemKind ??= kindOfBareItems(kind);
      else shell.spellsContinue = "continue" in metadata;
      const position = { version: parseVersion(metadata.resourceVersion), continueToken: asString(metadata.continue) };
      return { shell, position };
    },
  };
}

function readObject(body: Buffer, object = parseObject(body)): ObjectAnswer {
  const [kind, apiVersion] = [asString(object.kind), asString(object.apiVersion)];
  if (kind === "Status" && apiVersion === "v1") {
    const { name, uid } = asObject(object.details);
    return { is: "status", name: asString(name), uid: asString(uid) };
  }
  const shell: Shell = { apiVersion, kind, itemKind: kind };
  const raw = onOneLine(body);
  if (kind === "Table" && apiVersion === META_API_VERSION) {
    const rows = member(raw, "rows") ?? Buffer.alloc(0);
    const [row, another] = children(rows);
    if (!row || another) throw new WireError("a Table of one object must have one row");
    const item = rowOf(Buffer.from(rows.subarray(row.start, row.end)));
    return { is: "object", item, shell: { ...shell, columns: object.columnDefinitions } };
  }
  const prefix = apiVersion !== META_API_VERSION && GO_TYPE_PREFIX.exec(raw.toString("latin1", 0, LONGEST_TYPE_PREFIX));
  const listed = prefix ? Buffer.concat([raw.subarray(0, 1), raw.subarray(prefix[0].length)]) : raw;
  return { is: "object", item: itemOf(listed, object, Boolean(prefix)), shell };
}

function readEvent(line: Buffer): WatchEvent {
  const event = parseObject(line);
  const [{ type }, object] = [event, asObject(event.object)];
  if (type === "ERROR") return { type, code: Number(object.code), message: asString(object.message) };
  if (type === "BOOKMARK") return { type, version: parseVersion(asObject(object.metadata).resourceVersion) };
  const raw = member(line, "object");
  const answer = raw && readObject(raw, object);
  if (!isChange(type) || answer?.is !== "object") throw new WireError("the line is not a watch event");
  return { type, item: answer.item, kind: answer.shell.kind };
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
function opened(object: object): string {
  return JSON.stringify(object).slice(0, -1);
}

function listParts(shell: Shell, position: ListPosition, items: readonly Item[], arrayName: string): Buffer[] {
  const metadata = {
    resourceVersion: String(position.version),
    continue: position.continueToken || (shell.spellsContinue ? "" : undefined),
    remainingItemCount: position.remaining,
  };
  const head = opened({ kind: shell.kind, apiVersion: shell.apiVersion, metadata, columnDefinitions: shell.columns });
  if (items.length === 0 && shell.kind === "PartialObjectMetadataList") return [Buffer.from(`${head},"items":null}\n`)];
  const parts: Buffer[] = [Buffer.from(`${head},"${arrayName}":[`)];
  for (const item of items) {
    if (parts.length > 1) parts.push(COMMA);
    parts.push(item.raw);
  }
  parts.push(Buffer.from("]}\n"));
  return parts;
}

function writeObject(shell: Shell, item: Item): Buffer {
  if (!item.bare) return item.raw;
  const type = opened({ kind: shell.itemKind, apiVersion: shell.apiVersion });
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
  writeList: (shell, position, items) => listParts(shell, position, items, "items"),
  writeObject,
  writeEvent: (shell, type, item) => frame(type, writeObject(shell, item)),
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

function table(shell: Shell, version: number, rows: Item[], withColumns: boolean): Buffer {
  const parts = listParts({ ...shell, columns: withColumns ? shell.columns : null }, { version }, rows, "rows");
  return Buffer.concat(parts).subarray(0, -1);
}

/** A Table is JSON whose items are rows, and a single object is a Table of one row. */
export const tableCodec: Codec = {
  ...jsonCodec,
  writeList: (shell, position, items) => listParts(shell, position, items, "rows"),
  writeObject: (shell, item) => table(shell, item.version, [item], true),
  writeEvent: (shell, type, item, first) => frame(type, table(shell, item.version, [item], first)),
  writeBookmark: (shell, version) => frame("BOOKMARK", table(shell, version, [], false)),
  withVersion: versionSetter(["object", "metadata", "resourceVersion"]),
  metadata: (item) => metadataOf(parseObject(item.raw).object),
};
