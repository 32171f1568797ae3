import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

const SOURCE = fileURLToPath(new URL("../src", import.meta.url));
const LAYERS = [
  ["cli"],
  ["yurthub"],
  ["proxy"],
  ["coordinator", "autonomy", "filters", "identity", "fleet"],
  ["cache"],
  ["cloud"],
  ["kube"],
  ["base"],
];

const folderOf = (file) => file.split(sep)[0];
const layerOf = (file) => LAYERS.findIndex((folders) => folders.includes(folderOf(file)));

test("a folder imports only from the layers below it", () => {
  const files = readdirSync(SOURCE, { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
  expect(files.filter((file) => layerOf(file) < 0)).toEqual([]);
  const imports = files.flatMap((from) =>
    [...readFileSync(join(SOURCE, from), "utf8").matchAll(/(?:from |import\(?) ?"(\.[^"]+)"/g)].map(([, path]) => ({
      from,
      to: join(dirname(from), path),
    })),
  );
  expect(imports.length).toBeGreaterThan(files.length);
  expect(imports.filter(({ from, to }) => folderOf(from) !== folderOf(to) && layerOf(to) <= layerOf(from))).toEqual([]);
});
