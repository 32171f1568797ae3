import { expect, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { mutant } from "../model/mutant.js";
import { long, seeded } from "./campaign.js";
import { Collection } from "./collection.js";
import { KillRounds } from "./kill-rounds.js";

const cloud = useCloud();
const KILLS = Number(process.env.EDGEHUB_FAULTS_KILLS ?? (long ? 1_000 : 6));
/** Much of a round is waiting, so the long run takes several hubs at once. */
const HUBS = long ? 4 : 1;
const ROUND_LIMIT_MS = 60_000;

async function campaign(name: string, hubs: number, kills: number, command?: string) {
  const still = await new Collection(cloud.cp.admin, name, 12, 100_000).create();
  const all: KillRounds[] = [];
  for (let index = 0; index < hubs; index++) {
    const site = await cloud.mightySite({ command, args: ["--max-cache-size", "6Mi"] });
    all.push(await new KillRounds(site, seeded(index), still).prepare(cloud.cp.admin));
  }
  const total = (what) => all.reduce((sum, { counts }) => sum + counts[what], 0);
  let begun = 0;
  await Promise.all(
    all.map(async (rounds) => {
      while (begun < kills) {
        if (++begun % 50 === 0) console.log(`kill ${begun} of ${kills}`);
        await rounds.round();
      }
    }),
  );
  return Object.fromEntries(Object.keys(all[0].counts).map((what) => [what, total(what)]));
}

test(
  "F07: after kills under write load the hub starts, and every view once existed and is no older than what a client was given",
  async () => {
    const counts = await campaign("still", HUBS, KILLS);
    console.log(counts);
    expect(counts.kills).toBe(KILLS);
  },
  KILLS * ROUND_LIMIT_MS,
);

if (long) {
  test(
    "the kills catch a hub that gives a client a change before it has written it",
    async () => {
      const write = "await writeChanges(store, target, record, changes);";
      const late = "setTimeout(() => writeChanges(store, target, record, changes), 200);";
      const command = await mutant("cache/views/view.ts", write, late);
      await expect(campaign("for-the-broken", 1, 20, command)).rejects.toThrow(/after kill/);
    },
    20 * ROUND_LIMIT_MS,
  );
}
