import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { decodeItem, encodeItem, isSpec, viewKey } from "../../src/cache/views/view-record.js";
import { addChecksum, verifyChecksum } from "../../src/storage/integrity/checksum.js";
import { parseFailedList } from "../../src/storage/integrity/failed-keys-file.js";
import { formatWriteManifest, parseWriteManifest } from "../../src/storage/integrity/manifest-file.js";
import { crc32c, masked, unsnappy, viewOf } from "../../src/storage/leveldb/bytes.js";
import { openDatabase } from "../../src/storage/leveldb/database.js";
import { batchEntries, readLog, readManifest } from "../../src/storage/leveldb/log.js";
import { FileReader } from "../../src/storage/leveldb/reader.js";
import { blockEntries, readableBlocks, unlessDamaged } from "../../src/storage/leveldb/table.js";
import { scratchDir } from "../lab/index.js";
import { type Contents, Stocked, stock } from "../storage/filled-storage.js";
import { long, seed, seeded } from "./campaign.js";
import { filesWithData } from "./corruptions.js";

const runs = (count) => ({ seed, numRuns: count * (long ? 20 : 1) });
const LIMIT_MS = long ? 1_800_000 : 120_000;
const bytes = (maxLength = 200) => fc.uint8Array({ maxLength, size: "max" }).map((array) => Buffer.from(array));
const edits = fc.array(fc.tuple(fc.nat(), fc.integer({ min: 1, max: 255 })), { minLength: 1, maxLength: 4 });

function edited(sound: Buffer, changes: [number, number][]): Buffer {
  const copy = Buffer.from(sound);
  for (const [at, bits] of changes) copy[at % copy.length] ^= bits;
  return copy;
}

let original: Stocked;
let truth: Contents;
beforeAll(async () => {
  ({ stocked: original, truth } = await stock(seeded()));
});
const fileLike = (pattern: RegExp) =>
  readFileSync(
    join(
      original.folder,
      filesWithData(original.folder).find((name) => pattern.test(name)),
    ),
  );

test("a record reads back as it was written, and not at all once changed, cut or under another key", () => {
  const stamps = fc.integer({ min: 0, max: 2 ** 48 - 1 });
  fc.assert(
    fc.property(fc.string(), bytes(), stamps, edits, (key, value, sequenceNumber, changes) => {
      const checksummed = addChecksum(key, value, sequenceNumber);
      expect(verifyChecksum(key, checksummed)).toEqual({ value, sequenceNumber });
      expect(verifyChecksum(`${key}x`, checksummed)).toBeUndefined();
      expect(verifyChecksum(key, checksummed.subarray(0, changes[0][0] % checksummed.length))).toBeUndefined();
      const changed = edited(checksummed, changes);
      if (!changed.equals(checksummed)) expect(verifyChecksum(key, changed)).toBeUndefined();
    }),
    runs(500),
  );
});

test("an object reads back as it was written, whatever its name and UID", () => {
  const text = fc.string({ unit: "grapheme" });
  const items = fc.record({
    namespace: text.map((name) => name.replaceAll("/", "")),
    name: text,
    uid: text,
    version: fc.maxSafeNat(),
    raw: bytes(),
    bare: fc.boolean(),
  });
  fc.assert(
    fc.property(items, (item) => {
      expect(decodeItem(`${item.namespace}/${item.name}`, encodeItem(item))).toEqual(item);
    }),
    runs(500),
  );
});

test(
  "nonsense behind a valid checksum is refused as damage by every decoder, and never crashes one",
  () => {
    const checksum = (data: Buffer) => Buffer.from(Uint32Array.of(masked(crc32c(viewOf(data), 0, data.length))).buffer);
    const asBlock = (data: Buffer) => Buffer.concat([data, checksum(data)]);
    const asLog = (data: Buffer) => {
      const typed = Buffer.concat([Buffer.of(1), data]);
      return Buffer.concat([checksum(typed), Buffer.from(Uint16Array.of(data.length).buffer), typed]);
    };
    const table = fileLike(/\.ldb$/);
    const [span] = [...readableBlocks(table)].at(-1);
    const sound = [
      table.subarray(span.start, span.end - 4),
      readLog(fileLike(/MANIFEST/)).records.at(-1),
      readLog(fileLike(/\.log$/)).records[0],
    ];
    expect([blockEntries(asBlock(sound[0])).length, readManifest(asLog(sound[1])).firstLog]).not.toContain(0);
    const nearlySound = fc.tuple(fc.constantFrom(...sound), edits).map(([data, changes]) => edited(data, changes));
    fc.assert(
      fc.property(fc.oneof(bytes(), nearlySound), (data) => {
        // This lets any error but a RangeError through.
        unlessDamaged(() => blockEntries(asBlock(data)));
        unlessDamaged(() => readManifest(asLog(data)));
        unlessDamaged(() => batchEntries(data));
        unlessDamaged(() => decodeItem("a/b", data));
        expect(unlessDamaged(() => unsnappy(data).length) ?? 0).toBeLessThanOrEqual(data.length * 22);
        expect([readLog(data).records, [...readableBlocks(data)]]).toEqual([[], []]);
      }),
      runs(2_000),
    );
  },
  LIMIT_MS,
);

test(
  "a changed write manifest never names what was not written, and never passes for whole with an entry missing",
  () => {
    const keys = fc.uniqueArray(fc.string({ unit: "grapheme" }), { minLength: 1 });
    fc.assert(
      fc.property(keys, edits, (names, changes) => {
        const written = new Map(
          names.map((name, index) => [name, { sequenceNumber: index + 1, isDeleted: false, note: "{}" }]),
        );
        const { content, usedBytes } = formatWriteManifest(written, names.length, "boot");
        expect(parseWriteManifest(content, "boot")).toMatchObject({ entries: written, isWhole: true });
        edited(content.subarray(0, usedBytes), changes).copy(content);
        for (const boot of ["boot", "next"]) {
          const { entries, isWhole } = parseWriteManifest(content, boot);
          for (const [key, entry] of entries) expect(entry).toEqual(written.get(key));
          if (isWhole) expect(entries.size).toBe(written.size);
        }
      }),
      runs(300),
    );
  },
  LIMIT_MS,
);

test(
  "a list of failed keys of any shape gives only entries that can be used",
  () => {
    const entries = fc.record({ key: fc.jsonValue(), what: fc.jsonValue(), refetch: fc.jsonValue() });
    const lists = fc.record({
      version: fc.constant(1),
      overflowed: fc.jsonValue(),
      unnamedIn: fc.jsonValue(),
      keys: fc.array(fc.oneof(entries, fc.jsonValue())),
    });
    fc.assert(
      fc.property(
        fc.oneof(
          lists.map((list) => JSON.stringify(list)),
          fc.json(),
          fc.string(),
        ),
        (text) => {
          const list = parseFailedList(text);
          if (typeof list !== "object") return;
          expect([undefined, "none", "bulk", "essential"]).toContain(list.unnamedIn);
          for (const { refetch, ...entry } of list.keys) {
            expect(entry).toEqual({ key: expect.any(String), what: expect.any(String) });
            // The storage does not know view specs. The cache checks them before it fetches.
            expect(isSpec(refetch)).toBe(false);
          }
        },
      ),
      runs(500),
    );
  },
  LIMIT_MS,
);

/** Every place in a JSON value, as its holder and its name there. */
function placesIn(value): [object, string][] {
  if (typeof value !== "object" || value === null) return [];
  return Object.keys(value).flatMap((name) => [[value, name] as [object, string], ...placesIn(value[name])]);
}

test(
  "a view's record of any shape costs that view at most",
  async () => {
    const strange = fc.oneof(fc.constantFrom(undefined, null, "", -1, 1e300, [null], {}), fc.jsonValue());
    await fc.assert(
      fc.asyncProperty(fc.nat(), fc.nat() as fc.Arbitrary<number | string>, strange, async (which, where, value) => {
        const folder = original.copy();
        const db = await openDatabase(join(folder, "edgehub/essential.db"));
        const views = await db.iterator({ gte: "v/", lt: "v0" }).all();
        const [key, checksummed] = views[which % views.length];
        const { value: text, sequenceNumber } = verifyChecksum(key, checksummed);
        const record = JSON.parse(text.toString());
        const [name, places] = [record.spec.query.namespace, placesIn(record)];
        const [holder, field] = typeof where === "string" ? [record, where] : places[where % places.length];
        holder[field] = value;
        await db.put(key, addChecksum(key, Buffer.from(JSON.stringify(record)), sequenceNumber));
        await db.close();
        const opened = await Stocked.open(folder);
        const found = await opened.contents();
        const [{ isWritable }, held] = [opened.storage, opened.storage.catalog.all()];
        await opened.close();
        rmSync(folder, { recursive: true });
        expect({ ...found, [name]: truth[name] }).toEqual(truth);
        expect(isWritable).toBe(true);
        // One that is held under a key which its query does not give could never be replaced.
        for (const view of held) expect(viewKey(view.record.spec)).toBe(view.key);
        if (found[name]) expect(found[name].split(" ")[1]).toBe(truth[name].split(" ")[1]);
      }),
      { ...runs(25), examples: [0.5, -1e6].map((size) => [0, "bytes", size]) },
    );
  },
  LIMIT_MS,
);

test(
  "our reader of LevelDB's files sees what LevelDB sees, through reopenings and compactions",
  async () => {
    const values = fc
      .tuple(bytes(3_000), fc.integer({ min: 1, max: 60 }))
      .map(([part, times]) => Buffer.concat(Array(times).fill(part)));
    const writes = fc.tuple(fc.stringMatching(/^k\/[abé]{1,3}$/), fc.option(values));
    const steps = fc.array(fc.oneof(fc.array(writes), fc.constantFrom("reopen", "compact")), {
      size: "+1",
      maxLength: 25,
    });
    await fc.assert(
      fc.asyncProperty(steps, async (script) => {
        const folder = scratchDir("level");
        let db = await openDatabase(folder);
        for (const step of script) {
          if (step === "compact") await db.compactRange("k", "l");
          else if (step === "reopen") db = await db.close().then(() => openDatabase(folder));
          else await db.batch(step.map(([key, value]) => (value ? { type: "put", key, value } : { type: "del", key })));
        }
        const inHex = (pairs) => pairs.map(([key, value]) => `${key} ${value.toString("hex")}`);
        const expected = inHex(await db.iterator().all());
        await db.close();
        const reader = await FileReader.open(folder);
        const found = [];
        for await (const step of reader.under("k/")) found.push(...inHex(step));
        await reader.close();
        rmSync(folder, { recursive: true });
        expect([found, reader.verification.damage]).toEqual([expected, []]);
      }),
      runs(15),
    );
  },
  LIMIT_MS,
);
