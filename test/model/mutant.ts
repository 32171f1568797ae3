import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { EDGEHUB, scratchDir } from "../lab/index.js";

/** Copies the built command, breaks one line of the copy, and returns the copy's main file. */
export function mutant(file: string, sound: string, broken: string): string {
  const [project, copy] = [join(EDGEHUB, "../../.."), scratchDir("mutant")];
  for (const name of ["dist", "package.json"]) cpSync(join(project, name), join(copy, name), { recursive: true });
  symlinkSync(join(project, "node_modules"), join(copy, "node_modules"));
  const parts = readFileSync(join(copy, "dist", file), "utf8").split(sound);
  if (parts.length !== 2) throw new Error(`dist/${file} must contain this exactly once: ${sound}`);
  writeFileSync(join(copy, "dist", file), parts.join(broken));
  return join(copy, "dist/cli/main.js");
}
