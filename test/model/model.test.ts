import { expect, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { FAULTS, SLOW_FAULTS } from "./faults.js";
import { Kubelet } from "./kubelet.js";
import { runModel } from "./model.js";
import { mutant } from "./mutant.js";
import { nodeFaults } from "./node-faults.js";
import { Random } from "./random.js";
import { chosen, command, expectPromisesKept, long, ROUND_LIMIT_MS, roundsFor, seed } from "./settings.js";

const faults = long ? { ...FAULTS, ...SLOW_FAULTS } : FAULTS;
const cloud = useCloud();

test(
  "F22: through cuts, black holes, kills and compactions, informers end equal to a direct list, never go back in time, and hold only states that existed",
  async () => expectPromisesKept({ cp: cloud.cp, sites: [await cloud.mightySite({ command })], faults }),
  roundsFor(faults) * ROUND_LIMIT_MS,
);

test(
  "F33: through starting and throttling servers, objects made again and bad links, all that kubelet read stays readable offline, and watchers catch up within a bounded number of bytes",
  async () => {
    const { cp } = cloud;
    const site = await cloud.site({ command });
    const kubelet = new Kubelet(cp, site, new Random(seed));
    const all = chosen({ ...(long && faults), ...nodeFaults(cp, kubelet) });
    await expectPromisesKept({ cp, sites: [site], kubelet, largeList: true, faults: all });
    expect(kubelet.offlineReads).toBeGreaterThan(roundsFor(all) * 5);
  },
  Number(process.env.EDGEHUB_MODEL_ROUNDS ?? (long ? 90 : 9)) * ROUND_LIMIT_MS,
);

const BREAKAGES = [
  {
    what: "resumes its watches a little too late",
    edit: ["cache/source/cloud-source.ts", "String(from.checkpoint)", "String(from.checkpoint + 8)"],
    fault: "cut",
  },
  {
    what: "leaves out the deletions that it missed",
    edit: ["cache/watch/history.ts", "return deletions.concat(", "return [].concat("],
    fault: "compaction during a cut",
  },
  {
    what: "replays its whole window to a client that resumes",
    edit: ["cache/watch/history.ts", "event.version > version", "true"],
    fault: "cut",
  },
] as const;

const NODE_BREAKAGES = [
  {
    what: "erases at the first 403",
    edit: ["cache/consistency/revocations.ts", "const known = this.pending.get(key);", "const known = erase();"],
    fault: "an API server that answers 403 while it starts",
    objection: "lost offline",
  },
  {
    what: "lists only in one piece",
    edit: ["cache/source/cloud-source.ts", "limit > 0 &&", "false &&"],
    fault: "a compaction, then a link that drops connections by bytes",
    objection: "too many link bytes",
  },
] as const;

if (long) {
  test.each(NODE_BREAKAGES)(
    "the model objects to a hub that $what",
    async ({ edit: [file, sound, broken], fault, objection }) => {
      const { cp } = cloud;
      const site = await cloud.site({ command: await mutant(file, sound, broken) });
      const kubelet = new Kubelet(cp, site, new Random(seed));
      const only = { [fault]: nodeFaults(cp, kubelet)[fault] };
      const { violations } = await runModel({
        cp,
        sites: [site],
        kubelet,
        largeList: true,
        faults: only,
        seed,
        rounds: 2,
      });
      console.log(violations[0]);
      expect(violations.join("\n")).toContain(objection);
    },
    3 * ROUND_LIMIT_MS,
  );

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
