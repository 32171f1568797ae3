import { existsSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { long, problemsOf, seeded } from "./campaign.js";
import { ALL_HARMS, filesWithData, HARMS } from "./corruptions.js";
import { warmSite } from "./warm-site.js";

const cloud = useCloud();
const random = seeded();
const ROUNDS = long ? 70 : 3;
const ROUND_LIMIT_MS = 90_000;

test(
  "F07: with a file damaged, the hub starts, gives each list whole and current or a 503, and heals when the link returns",
  async () => {
    const site = await warmSite(cloud);
    const { hub, views } = site;
    const harms = random.deal(ALL_HARMS);
    let unknown = 0;
    for (let round = 0; round < ROUNDS; round++) {
      for (const view of views) await view.change(random.below(view.size), !random.oneIn(4));
      await site.expectAllCurrent();
      await hub.kill();
      const files = filesWithData(hub.cacheDir);
      // Most files hold no records, and would be hit most often.
      const file = random.pick(round % 3 === 2 ? files : files.filter((name) => /\.(log|ldb)$/.test(name)));
      const how = harms.next().value;
      HARMS[how](join(hub.cacheDir, file), random);
      await site.restartOffline();
      const [answers, truth] = [await site.read(), site.truth()];
      answers.forEach((answer, index) => {
        const wasHit = file.includes(index < 2 ? "essential.db" : "bulk.db");
        expect(wasHit ? [truth[index], 503] : [truth[index]], `${file} ${how}`).toContainEqual(answer);
      });
      unknown += answers.filter((answer) => answer === 503).length;

      // No one asks for kubelet's views again.
      await site.goOnline();
      await views[2].read();
      await site.untilAllIsOnDisk();
      await site.goOffline();
      expect(await site.read(), `${file} ${how}, healed`).toEqual(truth);
      await site.goOnline();
    }
    console.log(`${ROUNDS} damaged files, ${unknown} lists unknown until the link returned`);
  },
  ROUNDS * ROUND_LIMIT_MS,
);

test("F07: a log that has lost its last change makes that list a 503, though the list before it is intact", async () => {
  const site = await warmSite(cloud);
  const { hub, views } = site;
  await views[0].change(0, false);
  await views[0].read();
  const log = join(
    hub.cacheDir,
    filesWithData(hub.cacheDir).findLast((name) => /essential.*log$/.test(name)),
  );
  const withThree = statSync(log).size;
  await views[0].change(0);
  expect(await views[0].read()).toHaveLength(4);
  await hub.kill();
  truncateSync(log, withThree);
  await site.restartOffline();
  expect(await site.read()).toEqual(site.truth().with(0, 503 as never));
  expect(await problemsOf(hub)).toContain("cache-damaged");
});

test("a flipped bit costs one view, and the damaged files are kept aside", async () => {
  const site = await warmSite(cloud);
  const { hub, views } = site;
  await hub.kill();
  const file = filesWithData(hub.cacheDir).findLast((name) => /essential.*log$/.test(name));
  const content = readFileSync(join(hub.cacheDir, file));
  content[content.indexOf(`/${views[0].namespace}/item-1`) + 1_000] ^= 1;
  writeFileSync(join(hub.cacheDir, file), content);
  await site.restartOffline();
  expect(await site.read()).toEqual(site.truth().with(0, 503 as never));
  expect(existsSync(join(hub.cacheDir, file.replace(".db", ".db.damaged")))).toBe(true);
});
