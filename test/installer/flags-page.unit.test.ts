import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { drillFlags } from "../../src/cli/drill-command.js";
import { fleetCommandFlags } from "../../src/cli/fleet-command.js";
import { installFlags } from "../../src/cli/install-command.js";
import { statusFlags } from "../../src/cli/status-command.js";
import { uninstallFlags } from "../../src/cli/uninstall-command.js";
import { collectorFlags } from "../../src/collector/flags.js";
import { controllerFlags } from "../../src/controller/flags.js";
import { hubFlags } from "../../src/hub/features.js";

const page = readFileSync(new URL("../../docs/reference/flags.md", import.meta.url), "utf8");

test.each([
  ["edgehub", hubFlags],
  ["edgehub controller", controllerFlags],
  ["edgehub collector", collectorFlags],
  ["edgehub status", statusFlags],
  ["edgehub drill", drillFlags],
  ["edgehub fleet", fleetCommandFlags],
  ["edgehub install", installFlags],
  ["edgehub uninstall", uninstallFlags],
])("docs/reference/flags.md has a row for each flag of %s; if not, run: npm run docs:flags", (command, table) => {
  const section = page.split("\n## ").find((part) => part.startsWith(`${command}\n`));
  const shown = Object.keys(table).filter((flag) => !table[flag].hidden);
  expect(section?.match(/(?<=^\| `--)[\w-]+/gm)).toEqual(expect.arrayContaining([...shown, "config"]));
});
