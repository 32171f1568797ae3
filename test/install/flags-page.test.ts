import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { flagsPage } from "../../scripts/flags-page.js";
import { runEdgehub } from "../lab/index.js";

const page = readFileSync(new URL("../../docs/flags.md", import.meta.url), "utf8");
const CLI = new URL("../../src/cli/", import.meta.url);

test("docs/flags.md is what the commands print; if not, run: npm run docs:flags", async () => {
  expect(page).toBe(await flagsPage(async (command) => (await runEdgehub([...command, "--help"])).stdout));
});

test.each(readdirSync(CLI).filter((file) => file.endsWith("-command.ts")))(
  "the page has a row for each flag of %s",
  async (file) => {
    const name = file.replace("-command.ts", "");
    const section = page
      .split("\n## ")
      .find((part) => part.startsWith(name === "hub" ? "edgehub\n" : `edgehub ${name}\n`));
    const tables = Object.entries(await import(new URL(file, CLI).href)).filter(([key]) => key.endsWith("Flags"));
    const shown = tables.flatMap(([, table]) => Object.keys(table).filter((flag) => !table[flag].hidden));
    expect(section?.match(/(?<=^\| `--)[\w-]+/gm)).toEqual(expect.arrayContaining([...shown, "config"]));
  },
);
