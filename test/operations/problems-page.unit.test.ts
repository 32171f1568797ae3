import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { filesIn } from "./files.js";

/** As a literal, a constant of the same file or of another, or made of a certificate's kind. */
function problemCodes(): string[] {
  const sources = filesIn(fileURLToPath(new URL("../../src", import.meta.url))).map((file) =>
    readFileSync(file, "utf8"),
  );
  const everything = sources.join("\n");
  const codes = sources
    .filter((source) => /\bhint\b/.test(source))
    .flatMap((source) =>
      [
        ...source.matchAll(/(?:\bcode(?::| =) |\bissue\()(?:"([a-z-]+)"|([A-Z_]+)\b|`\$\{[\w.]*kind\}([a-z-]+)`)/g),
      ].flatMap(([, literal, constant, ending]) => {
        if (ending) return ["client", "serving", "pool"].map((kind) => kind + ending);
        const definition = new RegExp(`const ${constant} = "([a-z-]+)"`);
        return literal ?? (definition.exec(source) ?? definition.exec(everything))?.[1] ?? [];
      }),
    );
  return [...new Set(codes)].sort();
}

test("docs/reference/problems.md has every problem's code, and no other", () => {
  const page = readFileSync(new URL("../../docs/reference/problems.md", import.meta.url), "utf8");
  const firstCells = page.match(/^\| `[^|]+/gm) ?? [];
  const documented = firstCells.flatMap((cell) => [...cell.matchAll(/`([a-z-]+)`/g)].map(([, code]) => code));
  expect(documented.sort()).toEqual(problemCodes());
});
