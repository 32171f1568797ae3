/** `npm run docs:flags`. It runs the source, so it needs no build. */
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { flagsPage } from "./flags-page.js";

const helpOf = async (command: string[]): Promise<string> =>
  execFileSync(process.execPath, ["--import", "tsx", "src/cli/main.ts", ...command, "--help"], { encoding: "utf8" });

writeFileSync("docs/reference/flags.md", await flagsPage(helpOf));
