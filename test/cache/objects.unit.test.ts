import fc from "fast-check";
import { expect, test } from "vitest";
import { repack } from "../../src/cache/views/object-memory.js";
import { Objects } from "../../src/cache/views/objects.js";
import { keyOf } from "../../src/kube/codec/codec.js";

function itemOf(index: number, version: number, raw = Buffer.from(`${index} at ${version}`)) {
  return { namespace: index % 3 ? "a" : "a-b", name: `n${index}`, uid: "", version, raw, bare: false };
}

const keyed = (items) => new Map<string, ReturnType<typeof itemOf>>(items.map((item) => [keyOf(item), item]));

test("a list is in order after any changes, and one that was given out never changes", () => {
  const change = fc.record({ index: fc.nat(260), deleted: fc.boolean(), thenList: fc.boolean() });
  const play = (steps) => {
    const truth = keyed(Array.from({ length: 200 }, (_, index) => itemOf(index + 30, 1)));
    const objects = new Objects(new Map(truth));
    const given = [];
    const list = () => given.push([objects.sorted(), [...truth.keys()].sort().map((key) => truth.get(key))]);
    list();
    steps.forEach(({ index, deleted, thenList }, step) => {
      const item = itemOf(index, step + 2);
      objects.apply(new Map([[keyOf(item), deleted ? undefined : item]]));
      if (deleted) truth.delete(keyOf(item));
      else truth.set(keyOf(item), item);
      if (thenList) list();
    });
    const isSame = (a, b) => a.length === b.length && a.every((item, index) => item === b[index]);
    return given.every(([snapshot, expected]) => isSame(snapshot, expected));
  };
  fc.assert(fc.property(fc.array(change, { maxLength: 60, size: "max" }), play), { seed: 1 });
});

test("a second list shares the objects that are held, and keeps nothing of the network's buffer", () => {
  const [same, old] = [itemOf(1, 1), itemOf(2, 1)];
  const chunk = Buffer.from("1 at 12 at 23 at 2");
  const read = [1, 2, 2].map((version, at) => itemOf(at + 1, version, chunk.subarray(at * 6, at * 6 + 6)));
  const packed = repack(read, new Objects(keyed([same, old])));
  chunk.fill(0);
  expect(packed[0]).toBe(same);
  expect(packed.map(({ raw }) => String(raw))).toEqual(["1 at 1", "2 at 2", "3 at 2"]);
  expect(packed[1].raw.buffer.byteLength).toBe(12);
});
