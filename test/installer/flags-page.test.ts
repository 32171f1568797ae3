import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { flagsPage } from "../../scripts/flags-page.js";
import { runEdgehub } from "../lab/index.js";

const page = readFileSync(new URL("../../docs/reference/flags.md", import.meta.url), "utf8");

test("docs/reference/flags.md is what the commands print; if not, run: npm run docs:flags", async () => {
  expect(page).toBe(await flagsPage(async (command) => (await runEdgehub([...command, "--help"])).stdout));
});
