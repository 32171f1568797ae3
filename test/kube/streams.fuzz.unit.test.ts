/** Our readers of lists and watches, against `JSON.parse` and protobufjs, which read the same bytes whole. */
import fc from "fast-check";
import protobuf from "protobufjs";
import { describe, expect, test } from "vitest";
import { WireError } from "../../src/kube/codec/codec.js";
import { codecFor } from "../../src/kube/codec/codecs.js";
import { chunkings, damages, oneOf, runs } from "./fuzz.js";

const awkward = fc.string({ unit: oneOf(...'"\\{}[],: \n\u2028é😀\0a', '"items":[', '\\"'), maxLength: 6 });
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(awkward, fc.integer(), oneOf(null, true)),
    fc.array(tie("value"), { maxLength: 3 }),
    fc.dictionary(fc.oneof(awkward, oneOf("items", "rows", "metadata", "object")), tie("value"), { maxKeys: 3 }),
  ),
}));
const metadata = fc.record(
  { name: awkward, uid: awkward, resourceVersion: fc.nat().map(String) },
  { noNullPrototype: true },
);
const objects = fc.array(fc.record({ before: value, metadata, spec: value }), { maxLength: 4 });
const types = oneOf("ADDED", "MODIFIED", "DELETED");

const text = (field) => (typeof field === "string" ? field : "");
const placeOf = ({ metadata }) => [text(metadata?.name), text(metadata?.uid)];

const json = {
  representation: "json",
  pieces: oneOf(...'"\\{}[],: \n1x', "null", "{}", "[]", '"items":[', '"items":', "\\u0069", '""').map(Buffer.from),
  lists: fc
    .tuple(objects, fc.shuffledSubarray([0, 1, 2, 3], { minLength: 4 }), awkward, value, oneOf(0, 2))
    .map(([items, order, prefix, extra, indent]) => {
      const members = [{ kind: "ThingList" }, { metadata: { resourceVersion: "7" } }, { items }];
      members.push({ [`x${prefix}items`]: [extra] } as never);
      return Buffer.from(JSON.stringify(Object.assign({}, ...order.map((at) => members[at])), null, indent));
    }),
  readList(bytes) {
    const { items } = JSON.parse(bytes.toString());
    return items === null ? [] : items.map(placeOf);
  },
  watches: fc
    .tuple(objects, types)
    .map(([all, type]) => Buffer.from(all.map((object) => `${JSON.stringify({ type, object })}\n`).join(""))),
  readWatch(bytes) {
    const lines = bytes.toString().split("\n").slice(0, -1).filter(Boolean);
    return lines.map((line) => JSON.parse(line)).map(({ type, object }) => [type, ...placeOf(object)]);
  },
};

const { root } = protobuf.parse(`
  syntax = "proto2";
  message Type { optional string apiVersion = 1; optional string kind = 2; }
  message Envelope { optional bytes type = 1; optional bytes raw = 2; }
  message Meta { optional bytes name = 1; optional bytes uid = 5; optional string resourceVersion = 6; }
  message Item { optional bytes metadata = 1; optional bytes spec = 2; }
  // The hub passes on all but the metadata unread, so the reference skips it too.
  message ItemHead { optional bytes metadata = 1; }
  message List { optional bytes metadata = 1; repeated bytes items = 2; }
  message Raw { optional bytes raw = 1; }
  message Event { optional string type = 1; optional bytes object = 2; }
`);
const encode = (type, fields) => Buffer.from(root.lookupType(type).encode(fields).finish());
const decode = (type, bytes) => root.lookupType(type).decode(Buffer.from(bytes)) as never as Record<string, never>;
const wrap = (kind, raw) =>
  Buffer.concat([Buffer.from("k8s\0"), encode("Envelope", { type: encode("Type", { apiVersion: "v1", kind }), raw })]);
const unwrap = (bytes) => decode("Envelope", Buffer.from(bytes).subarray(4)).raw;
function itemOf({ metadata: { name, uid, resourceVersion }, spec }) {
  const metadata = encode("Meta", { name: Buffer.from(name), uid: Buffer.from(uid), resourceVersion });
  return encode("Item", { metadata, spec: Buffer.from(JSON.stringify(spec)) });
}
function placeIn(item) {
  const { name, uid } = decode("Meta", decode("ItemHead", item).metadata);
  return [name, uid].map((bytes) => Buffer.from(bytes).toString());
}

const binary = {
  representation: "protobuf",
  pieces: fc
    .oneof(fc.uint8Array({ maxLength: 2 }), oneOf([0x12, 0], [0x0a], [0xff, 0xff, 0xff, 0xff]))
    .map(Buffer.from),
  lists: objects.map((all) =>
    wrap("ThingList", encode("List", { metadata: Buffer.from("\x12\x017"), items: all.map(itemOf) })),
  ),
  readList: (bytes) => (decode("List", unwrap(bytes)).items as Buffer[]).map(placeIn),
  watches: fc.tuple(objects, types).map(([all, type]) => {
    const frames = all.map((each) =>
      encode("Event", { type, object: encode("Raw", { raw: wrap("Thing", itemOf(each)) }) }),
    );
    return Buffer.concat(frames.flatMap((frame) => [Buffer.of(0, 0, frame.length >> 8, frame.length & 255), frame]));
  }),
  readWatch(bytes) {
    const events = [];
    for (let rest = bytes; rest.length >= 4 && rest.length >= 4 + rest.readUInt32BE(); ) {
      const { type, object } = decode("Event", rest.subarray(4, 4 + rest.readUInt32BE()));
      events.push([type, ...placeIn(unwrap(decode("Raw", object).raw))]);
      rest = rest.subarray(4 + rest.readUInt32BE());
    }
    return events;
  },
};

/** What `read` gives, or "refused" for an error of the kind that is allowed. */
function attempt(read, allowed: typeof Error | typeof WireError) {
  try {
    return read();
  } catch (error) {
    if (error instanceof allowed) return "refused";
    throw error;
  }
}

describe.each([json, binary])("$form", ({ representation, pieces, lists, readList, watches, readWatch }) => {
  const codec = codecFor(representation);
  function ourList(chunks) {
    const reader = codec.listReader();
    const items = chunks.flatMap((chunk) => reader.push(chunk));
    reader.end();
    return items.map(({ name, uid }) => [name, uid]);
  }
  const ourWatch = (chunks) => chunks.flatMap(codec.watchReader()).map(({ type, item }) => [type, item.name, item.uid]);

  describe.each([
    ["list", lists, ourList, readList],
    ["watch", watches, ourWatch, readWatch],
  ])("%s", (_, streams, ours, theirs) => {
    test("a sound one is read as the reference reads it, however it is cut", () => {
      const agrees = fc.property(streams, chunkings, (bytes, cut) => {
        expect(ours(cut(bytes))).toEqual(theirs(bytes));
      });
      fc.assert(agrees, runs(300));
    });

    test("a damaged one is refused with a WireError, or read as the reference reads it", () => {
      const verdicts = { refused: 0, read: 0 };
      const agrees = fc.property(streams, damages(pieces), chunkings, (sound, damage, cut) => {
        const bytes = damage(sound);
        const read = attempt(() => ours(cut(bytes)), WireError);
        const about = JSON.stringify(bytes.toString("latin1"));
        expect(
          attempt(() => ours([bytes]), WireError),
          about,
        ).toEqual(read);
        verdicts[read === "refused" ? "refused" : "read"]++;
        if (read !== "refused") expect(read, about).toEqual(attempt(() => theirs(bytes), Error));
      });
      fc.assert(agrees, runs(2_000));
      expect(Math.min(verdicts.refused, verdicts.read)).toBeGreaterThan(100);
    });
  });
});

test.each([
  ['"items":{"metadata":{"name":"a"}}'],
  ['"items":"none"'],
  ['"\\u0069tems":[{"metadata":{"name":"a"}}]'],
  ['"items":[],"items":[{"metadata":{"name":"a"}}]'],
  ['"items":[{"metadata":{"name":"a"}}],"items":[]'],
  ['"items":["{}"]'],
  ['"items":[null]'],
  ['"items":[{}{}]'],
  ['"items":[{},]'],
])("%s is an error, never an empty or a shorter list", (member) => {
  const reader = codecFor("json").listReader();
  expect(() => [reader.push(Buffer.from(`{"kind":"PodList",${member}}`)), reader.end()]).toThrow(WireError);
});

test.each([
  ["json", '{"kind":"PodList","items":[{"a":"'],
  ["json", '{"kind":"PodList","a":"'],
  ["protobuf", "k8s\0\x0a\xff\xff\xff\x7f"],
])("an object that never ends is refused at 32 MiB, in %s", (representation, start) => {
  const mebibyte = Buffer.alloc(1024 * 1024, "x");
  const [list, watch] = [codecFor(representation).listReader(), codecFor(representation).watchReader()];
  for (const read of [(chunk) => list.push(chunk), watch]) {
    read(Buffer.from(start, "latin1"));
    expect(() => Array.from({ length: 33 }, () => read(mebibyte))).toThrow(/over 33554432 bytes/);
  }
});
