import fc from "fast-check";
import { beforeAll, describe, expect, test } from "vitest";
import { WireError } from "../../src/kube/codec/codec.js";
import { codecFor } from "../../src/kube/codec/codecs.js";
import { acceptHeader } from "../../src/kube/codec/representations.js";
import { failure } from "../../src/kube/status.js";
import { useCloud } from "../hub/setup.js";
import { type Answer, configMap, crd, namespace } from "../lab/index.js";
import { meaningOf } from "../proxy/api/meaning.js";

const cloud = useCloud();
const MAPS = "/api/v1/namespaces/codecs/configmaps";
const MICE = "/apis/codecs.example.com/v1/namespaces/codecs/mice";
const AWKWARD = { text: 'é😀 "items":[ \\" \\ }{ ]\n', items: "[" };

let before: string;
const samples = { [MAPS]: [], [MICE]: [] };
beforeAll(async () => {
  const { admin } = cloud.cp;
  await admin.createCrd(crd("codecs.example.com", { kind: "Mouse", plural: "mice", listKind: "Nest" }));
  await admin.create(namespace("codecs"));
  before = (await admin.get(`${MICE}?resourceVersion=0`)).metadata.resourceVersion;
  for (const name of ["a", "b"]) {
    const map = configMap(name, AWKWARD, { namespace: "codecs", labels: { name } });
    samples[MAPS].push(await admin.create(map));
    samples[MICE].push(await admin.create({ ...map, apiVersion: "codecs.example.com/v1", kind: "Mouse" }));
  }
});

/** Each way to cut `bytes` in two, and byte by byte. */
function* splitsOf(bytes) {
  for (let at = 0; at <= bytes.length; at++) yield [bytes.subarray(0, at), bytes.subarray(at)];
  yield Array.from(bytes, (byte) => Buffer.of(byte));
}

const placeOf = ({ namespace, name, uid, version, resourceVersion }) => [
  namespace,
  name,
  uid,
  version ?? Number(resourceVersion),
];
const asText = (item) => item && { ...item, raw: item.raw.toString("latin1") };
const fingerprint = (read) =>
  JSON.stringify(
    read.items
      ? { ...read, items: read.items.map(asText) }
      : read.map((event) => ({ ...event, item: asText(event.item) })),
  );

describe.each([
  ["JSON", "json", MAPS, "test"],
  ["indented JSON", "json", MAPS, "curl/8"],
  ["a custom resource's JSON", "json", MICE, "test"],
  ["protobuf", "protobuf", MAPS, "test"],
  ["metadata in JSON", "metadata-json", MAPS, "test"],
  ["metadata in protobuf", "metadata-protobuf", MICE, "test"],
  ["a Table", "table", MAPS, "test"],
])("%s from the real server", (_, representation, path, agent) => {
  const codec = codecFor(representation);
  const ask = (rest, forList) =>
    cloud.cp.admin.request("GET", path + rest, {
      headers: { accept: acceptHeader(representation, forList), "user-agent": agent },
    });
  const answerOf = (bytes, type = codec.contentType) => ({
    status: 200,
    headers: { "content-type": type },
    decoded: bytes,
    text: bytes.toString(),
  });
  function readList(chunks) {
    const reader = codec.listReader();
    return { items: chunks.flatMap((chunk) => reader.push(chunk)), ...reader.end() };
  }
  const readEvents = (chunks) => chunks.flatMap(codec.watchReader());

  let list: Answer;
  let whole: ReturnType<typeof readList>;
  beforeAll(async () => {
    list = await ask("", true);
    whole = readList([list.body]);
  });

  test("a list reads the same wherever it is split", () => {
    expect(whole.items.map(placeOf)).toEqual(samples[path].map(({ metadata }) => placeOf(metadata)));
    expect(whole.items.map((item) => codec.metadata(item).labels.get("name"))).toEqual(["a", "b"]);
    const readings = new Set([...splitsOf(list.body)].map((chunks) => fingerprint(readList(chunks))));
    expect([...readings]).toEqual([fingerprint(whole)]);
  });

  test("a list that is cut short is an error, never a shorter list", () => {
    // What follows the last object of a protobuf list is two empty fields.
    const needed = list.body.length - (representation.endsWith("protobuf") ? 4 : 1);
    for (let at = 0; at < needed; at++) expect(() => readList([list.body.subarray(0, at)])).toThrow(WireError);
  });

  test("a list, an empty list and an object are written as the server writes them", async () => {
    for (const answer of [list, await ask("?labelSelector=none", true)]) {
      const { listEnvelope, position, items } = readList([answer.body]);
      expect(meaningOf(answerOf(Buffer.concat(codec.writeList(listEnvelope, position, items))))).toEqual(
        meaningOf(answer),
      );
    }
    const object = await ask("/a", false);
    expect(meaningOf(answerOf(codec.writeObject(whole.listEnvelope, whole.items[0])))).toEqual(meaningOf(object));
    expect(placeOf(codec.readObject(object.body).item)).toEqual(placeOf(whole.items[0]));
  });

  test("a watch reads the same wherever it is split, and is written as the server writes it", async () => {
    const watch = await ask(`?watch=true&timeoutSeconds=1&resourceVersion=${before}`, false);
    const written = whole.items.map((item, index) => codec.writeEvent(whole.listEnvelope, "ADDED", item, index === 0));
    const asWatch = { watch: true };
    expect(meaningOf(answerOf(Buffer.concat(written), codec.watchContentType), asWatch)).toEqual(
      meaningOf(watch, asWatch),
    );

    const bytes = Buffer.concat([
      watch.body,
      codec.writeBookmark(whole.listEnvelope, 77, false),
      codec.writeError(failure(410, "old")),
    ]);
    const events = readEvents([bytes]);
    expect(events.slice(0, 2).map(({ item }) => placeOf(item))).toEqual(whole.items.map(placeOf));
    expect(events.slice(2)).toEqual([
      { type: "BOOKMARK", version: 77 },
      { type: "ERROR", code: 410, message: "old" },
    ]);
    const readings = new Set([...splitsOf(bytes)].map((chunks) => fingerprint(readEvents(chunks))));
    expect([...readings]).toEqual([fingerprint(events)]);
  });

  test("a new resourceVersion changes nothing else", () => {
    const [item] = whole.items;
    const changed = codec.withVersion(item, "123456789");
    expect(codec.readObject(codec.writeObject(whole.listEnvelope, changed)).item.version).toBe(123456789);
    expect(codec.withVersion(changed, String(item.version)).raw).toEqual(item.raw);
  });

  test("damaged bytes are read or refused with a WireError, and never fail in another way", () => {
    const object = codec.writeObject(whole.listEnvelope, whole.items[0]);
    const event = codec.writeEvent(whole.listEnvelope, "ADDED", whole.items[0], true);
    const readers = [
      [list.body, (bytes) => readList([bytes])],
      [object, (bytes) => codec.readObject(bytes)],
      [event, (bytes) => readEvents([bytes])],
    ];
    const damage = fc.property(fc.constantFrom(...readers), fc.nat(), fc.nat(255), ([sound, read], at, byte) => {
      const damaged = Buffer.from(sound);
      damaged[at % damaged.length] = byte;
      try {
        read(damaged);
      } catch (error) {
        if (!(error instanceof WireError)) throw error;
      }
    });
    fc.assert(damage, { seed: 1, numRuns: 1_000 });
  });
});
