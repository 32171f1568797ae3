import { randomBytes } from "node:crypto";
import { cpSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { readKeyFile } from "../../src/storage/encryption/key-file.js";
import { Keyring } from "../../src/storage/encryption/keyring.js";
import { rekeyCache } from "../../src/storage/encryption/rekey.js";
import { useCloud } from "../hub/setup.js";
import { hubFlags, runEdgehub, type Site, scratchDir, until } from "../lab/index.js";
import { YurtHubCache } from "../yurthub/yurthub-files.js";
import { cacheOf, filesWith, fingerprint } from "./files.js";
import { AUTONOMOUS, allowHubs, warmPod } from "./setup.js";

const cloud = useCloud();
beforeAll(() => allowHubs(cloud));
const newKey = () => randomBytes(32).toString("base64");
function fileOf(content: string | Buffer): string {
  const file = join(scratchDir("key"), "cache.key");
  writeFileSync(file, content);
  return file;
}
const withKeys = (...keys: string[]) => ["--cache-key-file", fileOf(`${keys.join("\n")}\n`)];
const failedStart = ({ hub, kubeconfig, nodeName }: Site, args: string[]) =>
  runEdgehub(hubFlags({ kubeconfig, nodeName, args }, hub));
const cacheProblems = async ({ hub }: Site) =>
  (await hub.status()).problems.map(({ code }) => code).filter((code) => code.startsWith("cache"));

async function warmSite(args: string[]) {
  const site = await cloud.site({ ...AUTONOMOUS, args });
  const { password, token, passwordServed, askToken } = await warmPod(cloud.cp, site);
  await until(async () => (await site.hub.status()).autonomy.ready, "autonomy to be ready");
  await site.goOffline();
  const offlineToken = (await askToken()).json.status.token;
  const expectWhole = async (problems: string[] = []) => {
    expect([await passwordServed(), (await askToken()).json.status.token]).toEqual([password, offlineToken]);
    await until(async () => (await site.hub.status()).autonomy.ready, "autonomy to be ready");
    expect(await cacheProblems(site)).toEqual(problems);
  };
  const plainFiles = () => filesWith(site.hub, [password, btoa(password), token, offlineToken]);
  return { site, hub: site.hub, expectWhole, plainFiles };
}

test("with a key no file holds a Secret or token, and a wrong key or none is named and changes nothing", async () => {
  const key = newKey();
  const { site, hub, expectWhole, plainFiles } = await warmSite(withKeys(key));
  const { key: id } = (await hub.status()).encryption;
  await hub.kill();
  expect(plainFiles()).toEqual([]);

  const files = () => [fingerprint(hub.cacheDir), fingerprint(hub.rootDir)];
  const before = files();
  for (const [args, words] of [
    [withKeys(newKey()), `wrong key: .* is encrypted with key ${id}`],
    [[], `encrypted with key ${id}, and no key is given`],
    [["--cache-key-file", join(hub.rootDir, "absent")], "cannot read the cache's key file"],
  ] as [string[], string][]) {
    const refusal = { code: 1, stdout: "", stderr: expect.stringMatching(new RegExp(`^edgehub: .*${words}.*\n$`)) };
    expect(await failedStart(site, args)).toMatchObject(refusal);
    expect(await cacheOf(hub, ...args)("purge", "secrets", "--force")).toMatchObject(refusal);
  }
  expect(files()).toEqual(before);
  expect((await cacheOf(hub, ...withKeys(key))("verify")).stdout).toMatch(
    new RegExp(`^sound.*, encrypted with key ${id}\n`),
  );
  await hub.restart();
  await expectWhole();
  expect(hub.logs).not.toContain(key);

  await hub.stop();
  expect((await cacheOf(hub)("purge", "--all", "--force")).code).toBe(0);
  await hub.restart({ args: withKeys(newKey()) });
  expect([await cacheProblems(site), (await hub.status()).cache.objects]).toEqual([[], 0]);
});

test("offline, a key is turned on, rotated and turned off, and each time the old copies are gone", async () => {
  const { site, hub, expectWhole, plainFiles } = await warmSite([]);
  const [first, second] = [newKey(), newKey()];
  await hub.restart();
  await hub.kill();
  const store = join(hub.cacheDir, "edgehub/essential.db");
  cpSync(store, `${store}.damaged`, { recursive: true });
  expect(plainFiles().length).toBeGreaterThan(1);

  await hub.restart({ args: withKeys(first) });
  await expectWhole();
  expect(plainFiles()).toEqual([]);
  const underFirst = [Buffer.from(`e1${(await hub.status()).encryption.key}`, "hex")];
  expect(filesWith(hub, underFirst)).not.toEqual([]);

  const rotating = withKeys(second, first);
  expect((await cacheOf(hub, ...rotating)("rekey")).stderr).toContain("another hub is using the cache");
  await hub.restart({ args: rotating });
  expect(filesWith(hub, underFirst)).toEqual([]);
  await hub.restart({ args: withKeys(second) });
  await expectWhole();
  expect(hub.logs.match(/encrypted the cache with a new key/g)).toHaveLength(2);
  await hub.kill();
  expect((await failedStart(site, withKeys(first))).stderr).toContain("wrong key");

  const undoing = withKeys("none", second);
  const before = fingerprint(store);
  const { fault } = await rekeyCache(hub.cacheDir, await readKeyFile(undoing[1]), 0);
  expect([fault, plainFiles()]).toEqual([expect.stringContaining("too large"), []]);
  expect(Object.keys(fingerprint(store))).toEqual(Object.keys(before));
  expect(await cacheOf(hub, ...undoing)("rekey")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("not encrypted"),
  });
  await hub.restart({ args: [] });
  await expectWhole();
  expect(plainFiles()).not.toEqual([]);
});

test("turning a key on is finished after a kill at any of its steps, and a label's loss costs nothing", async () => {
  const { site, hub, expectWhole, plainFiles } = await warmSite([]);
  const [args, store, plain] = [withKeys(newKey()), join(hub.cacheDir, "edgehub/essential.db"), scratchDir("plain")];
  await hub.stop();
  cpSync(hub.cacheDir, plain, { recursive: true });
  const putBack = (to: string) => cpSync(join(plain, "edgehub/essential.db"), to, { recursive: true });
  cpSync(store, `${store}.new`, { recursive: true });
  const faults = [
    () => rmSync(join(`${store}.new`, "CURRENT")),
    () => [renameSync(store, `${store}.new`), putBack(`${store}.damaged`)],
    () => putBack(`${store}.damaged`),
    () => rmSync(join(store, "KEYS")),
    () => writeFileSync(join(store, "KEYS"), readFileSync(join(store, "KEYS"), "utf8").replace(/\["./, '["x')),
  ];
  for (const fault of faults) {
    fault();
    await hub.restart({ args });
    await expectWhole();
    await hub.stop();
    expect(plainFiles()).toEqual([]);
  }
  for (const name of ["essential", "bulk"]) rmSync(join(hub.cacheDir, `edgehub/${name}.db/KEYS`));
  expect((await failedStart(site, withKeys(newKey()))).stderr).toContain("wrong key");
  await hub.restart();
  await expectWhole();
});

test("a cache in use is not encrypted under its hub", async () => {
  const { site, expectWhole } = await warmSite([]);
  expect((await failedStart(site, withKeys(newKey()))).stderr).toContain("another hub is using the cache");
  await expectWhole();
});

test("Secrets imported from YurtHub are encrypted and purged too, and its own plain files are pointed out", async () => {
  const site = await cloud.site();
  const { hub, nodeName } = site;
  const { password, paths, read, passwordServed } = await warmPod(cloud.cp, site);
  await hub.kill();
  await site.link.cut();
  rmSync(hub.cacheDir, { recursive: true });
  await new YurtHubCache(cloud.cp, hub.cacheDir, "current").readAsKubelet(nodeName);
  const key = withKeys(newKey());
  await hub.restart({ args: [...key, "--kubelet-root-dir", scratchDir("kubelet")] });
  expect(await passwordServed()).toBe(password);
  expect(await cacheProblems(site)).toEqual(["cache-plain-copy"]);
  expect(filesWith(hub, [btoa(password)])).toEqual([expect.stringContaining("/kubelet/secrets.v1.core/")]);
  expect((await cacheOf(hub, ...key)("purge", "secrets", "--force")).stdout).toMatch(/^removed 0 views and [1-9]/);
  expect([(await read(paths.secret)).status, (await read(paths.configMap)).status]).toEqual([503, 200]);
});

test("a cache of a newer release is left untouched by the hub, a key and every command", async () => {
  const { site, hub } = await warmSite([]);
  await hub.stop();
  writeFileSync(join(hub.cacheDir, "edgehub/format"), "2\nEdge Hub's cache, format 2\n");
  const before = fingerprint(hub.cacheDir);
  for (const args of [["ls"], ["verify"], ["purge", "--all", "--force"]])
    expect(await cacheOf(hub)(...args)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("a newer release wrote it"),
    });
  await hub.restart({ args: withKeys(newKey()) });
  await site.goOnline();
  expect((await hub.request("GET", "/api/v1/services")).status).toBe(200);
  expect(await cacheProblems(site)).toEqual(["cache-too-new"]);
  await hub.stop();
  expect(hub.logs).toContain("is left untouched: a newer release wrote it");
  expect(fingerprint(hub.cacheDir)).toEqual(before);
});

test("a key is the same however it is saved, and a bad file is named but never quoted", async () => {
  const key = randomBytes(32);
  const idOf = async (content: string | Buffer) => (await readKeyFile(fileOf(content))).currentId;
  const text = `\ufeff# since May\r\n\r\n ${key.toString("base64")} # new\r\n${newKey()}`;
  for (const content of [key, key.toString("hex"), key.toString("base64url"), text, Buffer.from(text, "utf16le")])
    expect(await idOf(content)).toBe(new Keyring([key]).currentId);
  await expect(idOf("# none\n")).rejects.toThrow("holds no key");
  for (const bad of ["hunter2", randomBytes(16).toString("base64"), "a passphrase, which is long but no key at all"]) {
    const { message } = await idOf(`${newKey()}\n${bad}\n`).catch((error) => error);
    expect(message).toMatch(/^line 2 of .* is not 32 or more bytes/);
    expect(message).not.toContain(bad);
  }
});

test("a value that was altered, or moved to another record, does not decrypt", () => {
  const keyring = new Keyring([randomBytes(32)]);
  const stored = keyring.encrypt("o/a", Buffer.from("value"));
  expect(keyring.decrypt("o/a", stored)?.toString()).toBe("value");
  expect(keyring.encrypt("o/a", Buffer.from("value"))).not.toEqual(stored);
  expect(keyring.decrypt("o/b", stored)).toBeUndefined();
  for (let at = 1; at < stored.length; at++) {
    expect(keyring.decrypt("o/a", Buffer.from(stored.with(at, stored[at] ^ 1)))).toBeUndefined();
    expect(keyring.decrypt("o/a", stored.subarray(0, at))).toBeUndefined();
  }
});
