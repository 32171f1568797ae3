/** A pool with an etcd of its own, whose hubs are of this build and of release 0.1.0. It needs the git history. */
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { relayFlags } from "../coordinator/relay-support.js";
import {
  listAndWatch,
  poolForTest,
  problemsOf,
  SLICES,
  slice,
  untilSource,
  usePoolCloud,
} from "../coordinator/support.js";
import { mustRun, runEdgehub, type Site, scratchDir } from "../lab/index.js";
import { Build } from "../release/build.js";

const RELEASE_COMMIT = "82718c8";
const cloud = usePoolCloud();
let release: Build;

beforeAll(async () => {
  const [own, folder] = [new Build(), scratchDir("release")];
  const archive = join(folder, "source.tar");
  await mustRun("git", ["-C", own.root, "archive", "-o", archive, RELEASE_COMMIT]);
  await mustRun("tar", ["-xf", archive, "-C", folder]);
  symlinkSync(join(own.root, "node_modules"), join(folder, "node_modules"));
  await mustRun(process.execPath, [join(folder, "scripts/build.mjs")]);
  release = new Build(folder);
});

test("each release leads the other, relays it, and reads its replicas", async () => {
  const pool = await poolForTest(cloud.cp, { size: 0, args: () => relayFlags(cloud.cp) });
  const old = await pool.add({ command: release.main });
  await pool.leader();
  const current = await pool.add();
  expect((await old.hub.status()).pool.survivesOneLoss).toBeUndefined();
  const watches = await Promise.all(pool.sites.map((site) => listAndWatch(site, SLICES)));

  const expectToFollow = async (follower: Site, leader: Site): Promise<void> => {
    await follower.link.cut();
    await follower.hub.waitForLink("relayed");
    expect((await pool.leader()).nodeName).toBe(leader.nodeName);
    await untilSource(follower, "pool");
    await cloud.cp.admin.create(slice(`by-${leader.nodeName}`, "10.0.0.1"));
    for (const watch of watches) await watch.untilEqualTo(cloud.cp);
    const { members } = (await follower.hub.management.request("GET", "/v1/pool")).json;
    expect(members.map(({ name }) => name)).toEqual([old.nodeName, current.nodeName]);
    const { stdout } = await runEdgehub(["status", `--serve-port=${follower.hub.ports.serve}`]);
    expect(stdout).toContain(`follows ${leader.nodeName}, 2 members`);
    await follower.goOnline();
  };
  await expectToFollow(current, old);
  await expectToFollow(old, current);
  expect(watches.map(({ watch }) => watch.changes.length)).toEqual([2, 2]);
  expect((await current.hub.status()).pool).toMatchObject({ survivesOneLoss: "no", voters: [{ state: "up" }] });
  expect(await Promise.all(pool.sites.map(problemsOf))).toEqual([[], []]);
  expect(await release.run("status", `--serve-port=${current.hub.ports.serve}`)).toContain("this node leads");
});
