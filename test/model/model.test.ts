import { randomInt } from "node:crypto";
import { expect, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { FAULTS, SLOW_FAULTS } from "./faults.js";
import { runModel } from "./model.js";
import { mutant } from "./mutant.js";

const long = process.env.EDGEHUB_MODEL_LONG === "1";
const seed = Number(process.env.EDGEHUB_MODEL_SEED ?? (long ? randomInt(1e9) : 1));
const faults = long ? { ...FAULTS, ...SLOW_FAULTS } : FAULTS;
const rounds = Number(process.env.EDGEHUB_MODEL_ROUNDS ?? Object.keys(faults).length * (long ? 5 : 1));
const ROUND_LIMIT_MS = 90_000;

const cloud = useCloud();

test(
  "F22: through cuts, black holes, kills and compactions, informers end equal to a direct list, never go back in time, and hold only states that existed",
  async () => {
    console.log(`EDGEHUB_MODEL_SEED=${seed}`);
    const sites = [await cloud.mightySite()];
    const { violations, story, sightings } = await runModel({ cp: cloud.cp, sites, faults, seed, rounds });
    console.log(`${story.length} faults, ${sightings} answers and events checked`);
    expect(violations, `seed ${seed}, after:\n${story.join("\n")}\n`).toEqual([]);
    expect(sightings).toBeGreaterThan(rounds * 20);
  },
  rounds * ROUND_LIMIT_MS,
);

const BREAKAGES = [
  {
    what: "resumes its watches a little too late",
    edit: ["cache/cloud-source.js", "String(from.checkpoint)", "String(from.checkpoint + 8)"],
    fault: "cut",
  },
  {
    what: "leaves out the deletions that it missed",
    edit: ["cache/history.js", "return deletions.concat(", "return [].concat("],
    fault: "compaction during a cut",
  },
  {
    what: "replays its whole window to a client that resumes",
    edit: ["cache/history.js", "event.version > version", "true"],
    fault: "cut",
  },
] as const;

if (long) {
  test.each(BREAKAGES)(
    "the model objects to a hub that $what",
    async ({ edit: [file, sound, broken], fault }) => {
      const sites = [await cloud.mightySite({ command: mutant(file, sound, broken) })];
      const only = { [fault]: FAULTS[fault] };
      const { violations } = await runModel({ cp: cloud.cp, sites, faults: only, seed, rounds: 6, patienceMs: 15_000 });
      console.log(violations[0]);
      expect(violations.join("\n")).toMatch(/silent gap|back in time|differs from a direct list/);
    },
    6 * ROUND_LIMIT_MS,
  );
}
