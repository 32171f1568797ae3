import { Readable } from "node:stream";
import { deflateRawSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Cancellation } from "../../src/base/index.js";
import { answerWatch } from "../../src/gateway/answer-watch.js";
import { LANE_LIMITS, Lane } from "../../src/gateway/hub-share.js";
import { ListEncoder } from "../../src/gateway/list-encoder.js";
import { ObjectCopies } from "../../src/gateway/object-copies.js";
import { SharedBookmarks } from "../../src/gateway/shared-bookmarks.js";
import {
  applyDelta,
  contentOf,
  EMPTY,
  Exchange,
  encodeDelta,
  FIRST_SLOT,
  Fields,
  MESSAGE,
  MessageReader,
  message,
  Pieces,
  pack,
  WrongBase,
} from "../../src/gateway-api/index.js";
import { ConnectionState } from "../../src/gateway-client/connection-state.js";
import { heldParts } from "../../src/gateway-client/held-objects.js";
import { WatchDecoder } from "../../src/gateway-client/watch-decoder.js";
import { codecFor, field, keyOf, type RawObject, WireError } from "../../src/kube/index.js";
import { until } from "../lab/until.js";

const SEEDED = { seed: 1, numRuns: 60 };
const ENVELOPE = { apiVersion: "v1", kind: "ConfigMapList", itemKind: "ConfigMap" };

/** Bytes that do not compress, and are the same in every run. */
function noise(length: number, seed = 1): Buffer {
  let state = seed;
  return Buffer.alloc(length).map(() => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) | 0;
    return state >>> 24;
  }) as Buffer;
}

function item(name: string, version: number, encoding = "protobuf", size = 40): RawObject {
  const data = noise(size, version).toString("hex");
  const json = JSON.stringify({ metadata: { name, namespace: "n", resourceVersion: String(version) }, data });
  const metadata = field(1, field(1, name), field(3, "n"), field(6, String(version)));
  const raw = encoding === "json" ? Buffer.from(json) : Buffer.concat([metadata, field(2, data)]);
  return { namespace: "n", name, uid: "", version, raw, bare: encoding === "json" };
}

function chunksOf(bytes: Buffer, size: number): Buffer[] {
  return Array.from({ length: Math.ceil(bytes.length / size) }, (_, at) => bytes.subarray(at * size, (at + 1) * size));
}

const readerOf = (chunks: Buffer[]) => new MessageReader(Readable.from(chunks, { objectMode: false }), () => {});

test("a delta gives back the bytes, and is short after a few edits at any size", () => {
  const edit = fc.tuple(fc.nat(), fc.nat(300), fc.nat(100));
  const property = fc.property(fc.nat(200_000), fc.array(edit, { maxLength: 3 }), (size, edits) => {
    const base = noise(size);
    const bytes = edits.reduce((was, [place, removed, added]) => {
      const at = place % (was.length + 1);
      return Buffer.concat([was.subarray(0, at), noise(added, place + 2), was.subarray(at + removed)]);
    }, base);
    const delta = encodeDelta(bytes, base);
    expect(applyDelta(delta, base, bytes.length).equals(bytes)).toBe(true);
    expect(delta.length).toBeLessThan(600 + 400 * edits.length);
  });
  fc.assert(property, SEEDED);
});

test("a delta is refused if it declares too much, expands past what it declares, or is noise", () => {
  const zeros = Buffer.alloc(4_000_000);
  expect(() => applyDelta(encodeDelta(zeros, EMPTY), EMPTY, 1_000)).toThrow("would expand to 4000000 bytes");
  const understated = pack(100 * 4 + 2, deflateRawSync(zeros));
  expect(() => applyDelta(understated, EMPTY, 1_000)).toThrow("larger than 100 bytes");
  const base = noise(40_000);
  const property = fc.property(fc.uint8Array({ maxLength: 30 }), (bytes) => {
    try {
      expect(applyDelta(Buffer.from(bytes), base, 50_000).length).toBeLessThanOrEqual(50_000);
    } catch (error) {
      expect(error).toBeInstanceOf(WireError);
    }
  });
  fc.assert(property, { ...SEEDED, numRuns: 1_000 });
});

test("messages survive any split, and a stream without its last bytes fails", async () => {
  const bytes = Buffer.concat([message(MESSAGE.data, noise(3_000)), message(MESSAGE.bookmark, 2 ** 50)]);
  for (const size of [1, 2, 7, 5_000]) {
    const reader = readerOf(chunksOf(bytes, size));
    expect((await reader.read()).fields.rest().equals(noise(3_000))).toBe(true);
    expect((await reader.read()).fields.number()).toBe(2 ** 50);
  }
  await expect(readerOf([bytes.subarray(0, 100)]).read()).rejects.toThrow("cut short");
});

test("a request in this version of the protocol stays readable", () => {
  const fields = new Fields(
    Buffer.from("a005000102a1dfbf87084265617265722074168603abc6939043b105697e4a6ab17e22b1a9b4b61600087b7d", "hex"),
  );
  expect([fields.number() % 16, fields.number(), fields.number()]).toEqual([MESSAGE.head, 0, 1]);
  const { head, authorization, body } = new Exchange(FIRST_SLOT).decodeRequest(
    fields,
    () => "objects",
    () => {},
  );
  expect([head, authorization, String(body)]).toEqual([
    { mode: "caller", method: "PUT", path: "/api/v1/nodes/a", headers: { accept: "application/json" } },
    "Bearer t",
    "{}",
  ]);
});

test("a request whose base is not the gateway's is refused before it is read", () => {
  const head = { mode: "node", method: "PUT", path: "/", headers: {} } as const;
  const base = { ...FIRST_SLOT, answerBody: noise(100) };
  const fields = new Fields(
    new Exchange(base, "objects").encodeRequest(1, 1, { head, authorization: "", body: noise(100) }),
  );
  for (const _ of ["type", "from", "keepIn"]) fields.number();
  const other = new Exchange({ ...base, answerBody: noise(100, 2) });
  expect(() =>
    other.decodeRequest(
      fields,
      () => "objects",
      () => {},
    ),
  ).toThrow(WrongBase);
});

test("a token costs the same whether or not the rest of its answer, or its base, repeats parts of it", () => {
  const token = [30, 500, 256].map((length) => noise(length, length).toString("base64url")).join(".");
  const costWith = (earlier: string, audience: string) => {
    const answer = (text: string) => Buffer.from(JSON.stringify({ audience, token: text, more: "x y ".repeat(100) }));
    const first = new Exchange(FIRST_SLOT, "token");
    first.encodeWhole(answer(earlier));
    const coded = new Exchange(first.slot, "token").encodeWhole(answer(token));
    const fields = new Fields(coded);
    fields.number();
    expect(new Exchange(first.slot, "token").decodeWhole(fields).equals(answer(token))).toBe(true);
    return coded.length;
  };
  const other = `${noise(780, 7).toString("base64url")}.ab.c`;
  const cost = costWith(other, other.slice(0, 100));
  expect([costWith(token, other.slice(0, 100)), costWith(other, token.slice(-100))]).toEqual([cost, cost]);
  expect(cost).toBeLessThan(token.length);
});

test.for([
  ["GET /api/v1/pods", "objects"],
  ["PATCH /api/v1/nodes/a/status", "objects"],
  ["GET /api/v1/watch/namespaces/a/%73ecrets", "secret"],
  ["POST /api/v1/namespaces/a/serviceaccounts/b/token", "token"],
  ["POST /apis/authentication.k8s.io/v1/tokenreviews", "secret"],
  ["GET /api/v1/namespaces/a/pods/b/log", "opaque"],
  ["GET /api/v1/namespaces/a/services/b/proxy/status", "opaque"],
  ["GET /api/v1/pods/../secrets", "opaque"],
])("%s is coded as %s", ([request, content]) => {
  const [method, path] = request.split(" ");
  expect(contentOf(method, path)).toBe(content);
});

test.for(["json", "protobuf"] as const)("a list in %s is rebuilt exactly, or is found wrong", async (encoding) => {
  const fates = fc.array(fc.constantFrom("same", "same", "same", "changed", "added", "deleted"), { maxLength: 40 });
  const property = fc.asyncProperty(
    fates,
    fc.integer({ min: 1, max: 3_000 }),
    fc.boolean(),
    fc.boolean(),
    async (all, size, isDetailed, isReversed) => {
      const of = (at: number, version: number) => item(`item-${100 + at}`, version + at, encoding);
      const held = all.flatMap((fate, at) => (fate === "added" ? [] : of(at, 1)));
      const now = all.flatMap((fate, at) => (fate === "deleted" ? [] : of(at, fate === "same" ? 1 : 500)));
      const list = Buffer.concat(
        codecFor(encoding).writeList(ENVELOPE, { version: 999 }, isReversed ? now.toReversed() : now),
      );
      const [parser, encoder] = [
        codecFor(encoding).listReader(),
        new ListEncoder({ id: "", version: 100, isDetailed }, encoding, new Pieces(true)),
      ];
      const coded = chunksOf(list, size).flatMap((chunk) => encoder.push(chunk, parser.push(chunk)));
      const [reader, pieces, parts] = [
        readerOf([...coded, ...encoder.flush(), message(MESSAGE.end)]),
        new Pieces(true),
        [],
      ];
      try {
        for (let next = await reader.read(); next.type !== MESSAGE.end; next = await reader.read())
          parts.push(
            ...(next.type === MESSAGE.held ? heldParts(next.fields, held, encoding) : [pieces.decode(next.fields)]),
          );
      } catch (error) {
        expect([error instanceof WrongBase, isDetailed, all.includes("deleted")]).toEqual([true, false, true]);
        return;
      }
      expect(Buffer.concat(parts).equals(list)).toBe(true);
    },
  );
  await fc.assert(property, SEEDED);
});

test("the bookmarks of many watches share one message, and none passes an event", async () => {
  const [written, shared] = [[], new Readable({ read() {} })];
  const bookmarks = new SharedBookmarks(0);
  bookmarks.stream = { writable: true, write: (bytes: Buffer) => written.push(bytes) } as never;
  const state = new ConnectionState(async () => ({ status: 200, headers: {}, body: shared }));
  const codec = codecFor("protobuf");
  const start = async (number: number, frames: Buffer[]) => {
    const [coded, seen, source] = [[], [], new Readable({ read() {} })];
    const answer = { mayCompress: true, send: async (messages) => coded.push(...messages), inTurns: (body) => body };
    const call = {
      view: { id: "", version: 1, watch: number },
      encoding: "protobuf",
      from: 1,
      bookmarks,
      signal: new Cancellation(),
    };
    void answerWatch(
      answer as never,
      { body: [Buffer.concat(frames)] } as never,
      { ...call, renew: () => new Promise(() => {}) } as never,
    );
    const decoder = new WatchDecoder(new MessageReader(source, () => {}), "protobuf", []);
    state.addWatch(number, decoder);
    void (async () => {
      for await (const batch of decoder.batches())
        seen.push(...batch.map((event) => ("version" in event ? event.version : event.type)));
    })();
    return { seen, deliver: () => source.push(Buffer.concat(coded)) };
  };
  const bookmark = (version: number) => codec.writeBookmark(ENVELOPE, version, false);
  const added = codec.writeEvent(ENVELOPE, "ADDED", item("a", 5), false);
  const quiet = await Promise.all(Array.from({ length: 100 }, (_, at) => start(at + 1, [bookmark(1e9 + at)])));
  const [late, outdated] = [await start(101, [added, bookmark(6)]), await start(102, [bookmark(4), added])];
  await until(() => written.length > 0);
  expect([written.length, written[0].length < 400]).toEqual([1, true]);
  shared.push(written[0]);
  await until(() => quiet.every(({ seen }, at) => seen[0] === 1e9 + at));
  expect(late.seen).toEqual([]);
  for (const watch of [late, outdated]) watch.deliver();
  await until(() => late.seen.length === 2 && outdated.seen.length > 0);
  expect([late.seen, outdated.seen]).toEqual([["ADDED", 6], ["ADDED"]]);
});

test("equal objects share their memory, and a greedy node loses its own copies", () => {
  const copies = new ObjectCopies(100_000);
  const open = (node: string) => copies.open(node, "view", new Cancellation());
  const modest = ["a", "b", "c"].map(open);
  const common = item("common", 1, "protobuf", 5_000);
  for (const view of modest) copies.set(view, common);
  expect(copies.bytes).toBeLessThan(1.5 * common.raw.length);
  const greedy = open("greedy");
  for (let index = 0; index < 100; index++) copies.set(greedy, item(`own-${index}`, 1, "protobuf", 2_000));
  expect([copies.bytes <= 100_000, copies.evictions > 0]).toEqual([true, true]);
  expect(modest.map(({ objects }) => objects.has(keyOf(common)))).toEqual([true, true, true]);
});

test("a lane runs a bounded number of requests, in order, and refuses past its limit", async () => {
  const lane = new Lane({ throttled: 0, unread: 0, dropped: 0 });
  const signals = Array.from({ length: LANE_LIMITS.open + 1 }, () => new Cancellation());
  expect(signals.filter((signal) => lane.enter(signal))).toHaveLength(LANE_LIMITS.open);
  const { running } = LANE_LIMITS;
  const started: number[] = [];
  for (const [index, signal] of signals.slice(0, running + 3).entries())
    lane.awaitTurn(signal).then(
      () => started.push(index),
      () => {},
    );
  for (const index of [running, 0]) signals[index].abort();
  await new Promise(setImmediate);
  expect(started.slice(running)).toEqual([running + 1]);
  expect(lane.enter(new Cancellation())).toBe(true);
});

test("an empty piece is refused, as it would cost a copy of the history and carry nothing", () => {
  expect(() => new Pieces(true).decode(new Fields(encodeDelta(EMPTY, undefined)))).toThrow("a piece is empty");
});
