import { cpSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { buildInto } from "../../scripts/build.mjs";
import { EDGEHUB, scratchDir } from "../lab/index.js";

/** Builds the command with one line of a source file broken, and returns its main file. */
export function mutant(file: string, sound: string, broken: string): Promise<string> {
  const [project, copy] = [join(EDGEHUB, "../../.."), scratchDir("mutant")];
  cpSync(join(project, "package.json"), join(copy, "package.json"));
  symlinkSync(join(project, "node_modules"), join(copy, "node_modules"));
  const source = join(project, "src", file);
  const parts = readFileSync(source, "utf8").split(sound);
  if (parts.length !== 2) throw new Error(`src/${file} must contain this exactly once: ${sound}`);
  const mutate = ({ path }) => (path === source ? { contents: parts.join(broken), loader: "ts" } : undefined);
  return buildInto(join(copy, "dist"), [
    { name: "mutant", setup: ({ onLoad }) => onLoad({ filter: /\.ts$/ }, mutate) },
  ]);
}
