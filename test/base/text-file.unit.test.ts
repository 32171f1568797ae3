import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { decodeText, readTextFile, readTextFileSync } from "../../src/base/fs/text-file.js";

const dir = mkdtempSync(join(tmpdir(), "text-file-"));
afterAll(() => rmSync(dir, { recursive: true }));

const ENCODERS = {
  "UTF-8": (text) => Buffer.from(text),
  "UTF-16LE": (text) => Buffer.from(text, "utf16le"),
  "UTF-16BE": (text) => Buffer.from(text, "utf16le").swap16(),
};

describe.for(Object.entries(ENCODERS))("%s", ([, encode]) => {
  test.for(["a", "node-name: edge-1\n", "# 一号边缘节点，东京\nname: café-😀\n"])(
    "%j is read with or without a BOM",
    (text) => {
      expect([decodeText(encode(text)), decodeText(encode(`\ufeff${text}`))]).toEqual([text, text]);
    },
  );

  test("text after a BOM may start with any character, and have any line ends", () => {
    expect(decodeText(encode("\ufeff证书\r\nb\rc\n"))).toBe("证书\nb\nc\n");
  });
});

test("a Latin-1 comment or trailing zero bytes do not spoil the rest of a file", () => {
  expect(decodeText(Buffer.from("# caf\xe9\na: b\n\0\0", "latin1"))).toBe("# caf\ufffd\na: b\n\0\0");
  expect(decodeText(Buffer.alloc(0))).toBe("");
});

test.for([
  ["missing", "it does not exist"],
  [".", "it is a folder"],
  ["large", "it is too large"],
])("both readers say why %j cannot be read", async ([name, reason]) => {
  const path = join(dir, name);
  if (name === "large") writeFileSync(path, Buffer.alloc(9 * 1024 * 1024));
  const message = `cannot read the key ${path}: ${reason}; check it`;
  await expect(readTextFile(path, "the key", "check it")).rejects.toThrow(message);
  expect(() => readTextFileSync(path, "the key", "check it", 1024)).toThrow(message);
});
