import { randomBytes } from "node:crypto";
import { cpSync, mkdtempSync, rmSync, statfsSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { configMap, mustRun, Program, scratchDir } from "../lab/index.js";
import { cacheOf, filesIn, filesWith } from "../operations/files.js";
import { warmPod } from "../operations/setup.js";

const cloud = useCloud();
const NOBODY = 65534;

function keyFlags(): string[] {
  const file = join(scratchDir("key"), "cache.key");
  writeFileSync(file, randomBytes(32));
  return ["--cache-key-file", file];
}

test("with no room to encrypt an old cache, the hub says so, serves it whole, and finishes once there is room", async () => {
  const point = scratchDir("disk");
  const script = `mount -t tmpfs -o size=16m disk "$0" && echo mounted && exec sleep 3600`;
  const holder = new Program("unshare", ["--mount", "sh", "-c", script, point]);
  onTestFinished(() => holder.kill());
  await holder.waitUntil(() => holder.stdout.includes("mounted"));
  const disk = `/proc/${holder.pid}/root${point}`;
  const site = await cloud.mightySite({ cacheDir: join(disk, "cache") });
  const { hub } = site;
  const { password, passwordServed, read } = await warmPod(cloud.cp, site);
  // Small while it is compressed, and too large once it is encrypted.
  for (let at = 0; at < 6; at++) await cloud.cp.admin.create(configMap(`large-${at}`, { text: "x".repeat(900_000) }));
  await read("/api/v1/configmaps");
  await site.goOffline();
  await hub.restart();
  await hub.stop();
  const { bfree, bsize } = statfsSync(disk);
  writeFileSync(join(disk, "filler"), Buffer.alloc(bfree * bsize - (3 << 20)));
  const problems = async () =>
    (await hub.status()).problems.map(({ code }) => code).filter((code) => /^cache/.test(code));

  await hub.restart({ args: keyFlags() });
  expect([await problems(), await passwordServed()]).toEqual([["cache-rekey-failed"], password]);
  await site.goOnline();
  const later = await warmPod(cloud.cp, site, "later");
  await site.goOffline();
  expect(filesWith(hub, [btoa(later.password)])).toEqual([]);
  expect(filesWith(hub, [btoa(password)])).not.toEqual([]);

  rmSync(join(disk, "filler"));
  await hub.restart();
  expect([await problems(), await passwordServed(), await later.passwordServed()]).toEqual([
    [],
    password,
    later.password,
  ]);
  expect(filesWith(hub, [btoa(password)])).toEqual([]);
});

test("root's purge and rekey leave the files to the user whose cache it is", async () => {
  const site = await cloud.site();
  await warmPod(cloud.cp, site);
  await site.hub.stop();
  const cacheDir = mkdtempSync(join(tmpdir(), "edgehub-owned-"));
  onTestFinished(() => rmSync(cacheDir, { recursive: true }));
  cpSync(site.hub.cacheDir, cacheDir, { recursive: true });
  await mustRun("chown", ["-R", `${NOBODY}:${NOBODY}`, cacheDir]);
  const cache = cacheOf({ ...site.hub, cacheDir });
  expect((await cache("purge", "secrets", "--force")).code).toBe(0);
  expect((await cache("rekey", ...keyFlags())).code).toBe(0);
  expect(filesIn(cacheDir).filter((file) => statSync(file).uid !== NOBODY)).toEqual([]);
});
