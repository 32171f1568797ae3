import { expect, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { FAULTS, SLOW_FAULTS } from "./faults.js";
import { runModel } from "./model.js";
import { mutant } from "./mutant.js";
import { expectPromisesKept, long, ROUND_LIMIT_MS, roundsFor, seed } from "./settings.js";

const faults = long ? { ...FAULTS, ...SLOW_FAULTS } : FAULTS;
const cloud = useCloud();

test(
  "F22: through cuts, black holes, kills and compactions, informers end equal to a direct list, never go back in time, and hold only states that existed",
  async () => expectPromisesKept({ cp: cloud.cp, sites: [await cloud.mightySite()], faults }),
  roundsFor(faults) * ROUND_LIMIT_MS,
);

const BREAKAGES = [
  {
    what: "resumes its watches a little too late",
    edit: ["cache/cloud-source.ts", "String(from.checkpoint)", "String(from.checkpoint + 8)"],
    fault: "cut",
  },
  {
    what: "leaves out the deletions that it missed",
    edit: ["cache/history.ts", "return deletions.concat(", "return [].concat("],
    fault: "compaction during a cut",
  },
  {
    what: "replays its whole window to a client that resumes",
    edit: ["cache/history.ts", "event.version > version", "true"],
    fault: "cut",
  },
] as const;

if (long) {
  test.each(BREAKAGES)(
    "the model objects to a hub that $what",
    async ({ edit: [file, sound, broken], fault }) => {
      const sites = [await cloud.mightySite({ command: await mutant(file, sound, broken) })];
      const only = { [fault]: FAULTS[fault] };
      const { violations } = await runModel({ cp: cloud.cp, sites, faults: only, seed, rounds: 6, patienceMs: 15_000 });
      console.log(violations[0]);
      expect(violations.join("\n")).toMatch(/silent gap|back in time|differs from a direct list/);
    },
    6 * ROUND_LIMIT_MS,
  );
}
