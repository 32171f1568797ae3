import fc from "fast-check";
import { expect, test } from "vitest";
import { age, duration, safeJson, safeText, size, table } from "../../src/base/terminal.js";

test("text from elsewhere cannot steer the terminal or forge a line", () => {
  expect(safeText("a\x1b[2J\r\nb\x9b\u202ec é 店")).toBe("a\\u001b[2J\\u000d\\u000ab\\u009b\\u202ec é 店");
  expect(
    table([
      ["NAME", "AGE"],
      ["x\ny", 1],
    ]),
  ).toBe("NAME      AGE\nx\\u000ay  1\n");
});

test("safe JSON reads back the same", () => {
  fc.assert(
    fc.property(fc.string({ unit: "binary" }), (random) => {
      const text = `${random}\x7f\x9b\u{e0001}`;
      expect(safeJson({ text })).not.toMatch(/[\x7f-\x9f\p{Cf}]/u);
      expect(JSON.parse(safeJson({ text }))).toEqual({ text });
    }),
    { seed: 1 },
  );
});

test("ages and sizes are short", () => {
  expect([0, 42e3, 187e3, 18_005e3, 1_051_260e3, -5].map(duration)).toEqual(["0s", "42s", "3m7s", "5h", "12d4h", "0s"]);
  expect([age(undefined), age("soon"), age(1_000, 61_000)]).toEqual(["unknown", "unknown", "1m"]);
  expect([0, 1023, 1536, 240 * 2 ** 20].map(size)).toEqual(["0 B", "1023 B", "1.5 KiB", "240 MiB"]);
});
