/** The model's informers and checks, and kubelet's requests beside them, through faults of the link and the cloud. */
import { randomInt } from "node:crypto";
import { type TestContext, test, vi } from "vitest";
import { useCloud } from "../hub/setup.js";
import { startSite } from "../lab/index.js";
import type { Faults } from "../model/faults.js";
import { runModel } from "../model/model.js";
import { Random } from "../model/random.js";
import { Bystander } from "./link-bystander.js";
import { CLOUD_FAULTS, LINK_FAULTS, type LinkFaults } from "./link-faults.js";
import { expectRestoreFollowed, RESTORES } from "./link-restore.js";

const long = process.env.EDGEHUB_FAULTS_LONG === "1";
const seed = Number(process.env.EDGEHUB_FAULTS_SEED ?? (long ? randomInt(1e9) : 1));
const ROUND_LIMIT_MS = 400_000;

// These mostly wait, each on a link of its own.
vi.setConfig({ maxConcurrency: 6, testTimeout: ROUND_LIMIT_MS });
const cloud = useCloud();

async function campaign({ expect, onTestFinished }: TestContext, chosen: LinkFaults, rounds: number): Promise<void> {
  const { cp } = cloud;
  const site = await startSite(cp);
  onTestFinished(async ({ task }) => {
    if (task.result?.state === "fail") console.log(`EDGEHUB_FAULTS_SEED=${seed}\n${site.hub.logs}`);
    await site.stop();
  });
  await cloud.allowAll(`system:node:${site.nodeName}`);
  const [kubelet, random] = [await Bystander.start(cp, site), new Random(seed)];
  const faults: Faults = {};
  for (const [name, fault] of Object.entries(chosen)) {
    faults[name] = async (scene) => {
      await fault({ ...scene, cp, random, kubelet });
      await kubelet.expectRecovery();
    };
  }
  const { violations, story, sightings } = await runModel({ cp, sites: [site], faults, seed, rounds });
  if (long) console.log(`seed ${seed}: ${story.length} faults, ${sightings} sightings, kubelet got`, kubelet.outcomes);
  expect(violations, `after:\n${story.join("\n")}\n`).toEqual([]);
  expect(sightings).toBeGreaterThan(rounds * 20);
  expect(site.hub.logs).not.toMatch(/"level":"error"|resetting the cache/);
}

for (const [name, fault] of Object.entries(LINK_FAULTS)) {
  test.concurrent(`${name}: kubelet is answered in time, and no client is told what never was`, (context) =>
    campaign(context, { [name]: fault }, 1));
}

test("a cloud that restarts or loses its etcd: kubelet is answered in time, and no client is told what never was", (context) =>
  campaign(context, CLOUD_FAULTS, 2));

test.for(long ? RESTORES : RESTORES.slice(0, 2))(
  "a cloud restored from an old backup is followed, with the hub $hub (past its old version: $overtakes)",
  async (restore) => expectRestoreFollowed(cloud.cp, await cloud.mightySite(), restore),
);

if (long) {
  const all = { ...LINK_FAULTS, ...CLOUD_FAULTS };
  const rounds = Object.keys(all).length * 3;
  test("one hub lives through all these faults, in random order", { timeout: rounds * ROUND_LIMIT_MS }, (context) =>
    campaign(context, all, rounds),
  );
}
