import { expect, test } from "vitest";
import { usePodCloud } from "../auth/setup.js";
import { openSite } from "../offline-writes/setup.js";
import { mutant } from "./mutant.js";
import { command, long, ROUND_LIMIT_MS, seed } from "./settings.js";
import { WritesModel } from "./writes.js";

const cloud = usePodCloud();
const rounds = Number(process.env.EDGEHUB_MODEL_ROUNDS ?? (long ? 30 : 3));

/** It stops at the first round that has a violation. */
async function runModel(context, main: string | undefined): Promise<WritesModel> {
  console.log(`EDGEHUB_MODEL_SEED=${seed}`);
  const site = await openSite(cloud, context);
  if (main) await site.hub.restart({ command: main });
  const model = new WritesModel(cloud.cp, site, seed);
  await model.start();
  for (let round = 0; round < rounds && model.violations.length === 0; round++) await model.round();
  return model;
}

test(
  "killed at any point, the hub shows each acknowledged write to readers, and delivers it in order or reports it",
  async (context) => {
    const { violations, localWrites } = await runModel(context, command);
    console.log(`${localWrites} local writes checked`);
    expect(violations, `seed ${seed}`).toEqual([]);
    expect(localWrites).toBeGreaterThan(rounds * 10);
  },
  rounds * ROUND_LIMIT_MS,
);

const BREAKAGES = [
  {
    what: "acknowledges a write without storing it",
    edit: ["changes.ts", "!(await this.journal.commit(key, value))", "false"],
    objection: "unseen",
  },
  {
    what: "lets a waiting write overwrite a newer one",
    edit: ["changes.ts", "await this.removeKeys(earlier, keysOf(change.edits));", ""],
    objection: "out of order",
  },
  {
    what: "drops a refused write in silence",
    edit: ["delivery.ts", "await failures.report(", "void ("],
    objection: "dropped in silence",
  },
] as const;

if (long) {
  test.for(BREAKAGES)(
    "the model objects to a hub that $what",
    { timeout: rounds * ROUND_LIMIT_MS },
    async ({ edit: [file, sound, broken], objection }, context) => {
      const { violations } = await runModel(context, await mutant(`offline-writes/journal/${file}`, sound, broken));
      expect(violations.join("\n")).toContain(objection);
    },
  );
}
