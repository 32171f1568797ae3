import { readdirSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { openDatabase } from "../../src/storage/leveldb/database.js";
import { problemsOf } from "../faults/campaign.js";
import { Collection, stateIn } from "../faults/collection.js";
import { filesWithData, HARMS } from "../faults/corruptions.js";
import { warmSite } from "../faults/warm-site.js";
import { AS_KUBELET, event } from "../hub/kubelet-requests.js";
import { useCloud } from "../hub/setup.js";
import { mustRun, Program, scratchDir, until } from "../lab/index.js";

const cloud = useCloud();
const DISK_BYTES = 32 << 20;

/** A site with both of the hub's folders on a small tmpfs, which is mounted in a namespace of its own. */
async function siteOnSmallDisk() {
  const point = scratchDir("disk");
  const script = `mount -t tmpfs -o size=${DISK_BYTES} disk "$0" && echo mounted && exec sleep 3600`;
  const holder = new Program("unshare", ["--mount", "sh", "-c", script, point]);
  onTestFinished(() => holder.kill());
  await holder.waitUntil(() => holder.stdout.includes("mounted"));
  const path = `/proc/${holder.pid}/root${point}`;
  const filler = join(path, "filler");
  const disk = {
    fill: () => expect(() => writeFileSync(filler, Buffer.alloc(DISK_BYTES), { flag: "a" })).toThrow(/ENOSPC/),
    leave: (bytes: number) => truncateSync(filler, statSync(filler).size - bytes),
    free: () => rmSync(filler),
    // The mount can still count as busy just after its last user was killed.
    remount: (mode: "ro" | "rw") =>
      until(async () => {
        await mustRun("nsenter", ["--mount", `--target=${holder.pid}`, "mount", "-o", `remount,${mode}`, point]);
        return true;
      }, `the disk to be mounted ${mode}`),
  };
  return { disk, site: await warmSite(cloud, { cacheDir: join(path, "cache"), rootDir: join(path, "root") }) };
}

const AILMENTS = [
  { state: "full", begin: (disk) => disk.fill(), end: (disk) => disk.free() },
  { state: "read-only", begin: (disk) => disk.remount("ro"), end: (disk) => disk.remount("rw") },
];

test.each(AILMENTS)(
  "a hub that boots offline on a $state disk serves its cache, never goes back in time, and catches up by itself",
  async ({ begin, end }) => {
    const { site, disk } = await siteOnSmallDisk();
    const { hub, views } = site;
    // So that some of it is in tables, and some in the log.
    await hub.restart();
    await views[1].change(0);
    await site.expectAllCurrent();
    await hub.kill();
    await begin(disk);
    await site.restartOffline();
    await site.expectAllCurrent();
    expect(await problemsOf(hub)).toContain("cache-unwritable");
    const body = event(site.nodeName, "NotKept");
    const posted = await hub.request("POST", "/api/v1/namespaces/default/events", { body, headers: AS_KUBELET });
    expect(posted.status).toBe(503);

    await site.goOnline();
    await views[0].change(1);
    await site.expectAllCurrent();
    await site.goOffline();
    await site.expectAllCurrent();
    await site.restartOffline();
    expect(await site.read()).toEqual(site.truth().with(0, 503 as never));

    await end(disk);
    await site.goOnline();
    await site.untilAllIsOnDisk();
    expect(await problemsOf(hub)).not.toContain("cache-damaged");
    await site.restartOffline();
    await site.expectAllCurrent();
  },
);

test("F08: a watch goes on when the disk fills, and its changes are on disk once there is room", async () => {
  const { site, disk } = await siteOnSmallDisk();
  const watches = await Promise.all(site.views.map(({ client, path }) => client.watch(path)));
  disk.fill();
  for (const [index, view] of site.views.entries()) {
    const version = await view.change(0);
    await watches[index].waitFor(({ object }) => object.metadata.resourceVersion === String(version));
  }
  await site.untilProblem("cache-unwritable");
  await site.goOffline();
  await site.expectAllCurrent();
  disk.free();
  await site.untilAllIsOnDisk();
  await site.restartOffline();
  await site.expectAllCurrent();
  expect(site.hub.logs).not.toContain("cache-damaged");
});

test("a write that a full disk tore costs only its own view, over any number of boots", async () => {
  const { site, disk } = await siteOnSmallDisk();
  disk.fill();
  await site.views[0].changeAll();
  await site.expectAllCurrent();
  for (let boot = 0; boot < 2; boot++) {
    await site.restartOffline();
    expect(await site.read()).toEqual(site.truth().with(0, 503 as never));
  }
  expect(site.hub.logs).not.toContain("cache-damaged");
});

test("a damaged store on a full disk is read as it lies, and mended once there is room", async () => {
  const { site, disk } = await siteOnSmallDisk();
  const { hub } = site;
  await hub.restart();
  await hub.kill();
  HARMS.zeroed(
    join(
      hub.cacheDir,
      filesWithData(hub.cacheDir).find((name) => /essential.*MANIFEST/.test(name)),
    ),
  );
  disk.fill();
  await site.restartOffline();
  await site.expectAllCurrent();
  disk.free();
  await site.untilAllIsOnDisk();
  expect(readdirSync(join(hub.cacheDir, "edgehub"))).toContain("essential.db.damaged");
  await site.restartOffline();
  await site.expectAllCurrent();
});

test("a list that fills the disk halfway through is served, and leaves nothing behind once it is written", async () => {
  const { site, disk } = await siteOnSmallDisk();
  const { hub, nodeName } = site;
  const large = await new Collection(cloud.cp.admin, `${nodeName}-large`, 10, 400_000).create();
  disk.fill();
  disk.leave(1_800_000);
  expect(stateIn(await hub.request("GET", large.path))).toEqual(large.stateAt());
  await site.untilProblem("cache-unwritable");
  disk.free();
  await site.untilAllIsOnDisk();
  await hub.stop();
  const db = await openDatabase(join(hub.cacheDir, "edgehub/bulk.db"));
  const keys = await db.keys().all();
  await db.close();
  expect(keys.filter((key) => key.includes(large.namespace))).toHaveLength(large.size);
});
