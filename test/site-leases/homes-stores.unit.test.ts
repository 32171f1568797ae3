import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import type { Log } from "../../src/base/index.js";
import type { Lease } from "../../src/site-leases/contract.js";
import { Durations } from "../../src/site-leases/homes/durations.js";
import { now } from "../../src/site-leases/homes/moment.js";
import { OwnStore } from "../../src/site-leases/homes/own-store.js";
import { StateFile } from "../../src/site-leases/homes/state.js";
import { Versions } from "../../src/site-leases/homes/versions.js";
import { Voter } from "../../src/site-leases/homes/voters.js";

const NAME = { namespace: "shop", name: "till" };
const { signal } = new AbortController();
const log = { error() {} } as unknown as Log;
const REFUSED = { status: { code: 503 } };
const GONE = { status: { code: 410 } };
let dir: string;

beforeEach(() => {
  dir = mkdtempSync(join(tmpdir(), "site-leases-"));
  vi.useFakeTimers({ toFake: ["performance"] });
});
afterEach(() => {
  vi.useRealTimers();
  rmSync(dir, { recursive: true });
});

function lease(holderIdentity: string, renewTime = "0", leaseDurationSeconds = 15): Lease {
  return { metadata: NAME, spec: { holderIdentity, renewTime, leaseDurationSeconds } };
}

async function open() {
  const file = await StateFile.open(join(dir, "state"), log);
  const [durations, versions] = [new Durations(file), new Versions(file)];
  const store = new OwnStore({ path: join(dir, "store"), durations, versions, isWanted: () => true, log });
  // The store writes the state as it loads, which must end before the folder is removed.
  await store.list("");
  const write = async (next: Lease) => (await store.swap(await store.get(NAME), next, signal)) as Lease;
  return { file, durations, store, write };
}

async function openSteady() {
  const opened = await open();
  vi.advanceTimersByTime(15_000);
  return opened;
}

test("a renewal writes nothing to the node's disk, and a change of holder does", async () => {
  const { write } = await openSteady();
  const onDisk = () => ["store", "state"].map((name) => readFileSync(join(dir, name), "utf8")).join();
  await write(lease("a"));
  const before = onDisk();
  for (let second = 1; second < 100; second++) await write(lease("a", String(second)));
  expect(onDisk()).toBe(before);
  await write(lease("b"));
  expect(onDisk()).toContain('"holderIdentity":"b"');
});

test("after a restart the holder renews at once, a rival waits, and no earlier version matches", async () => {
  const first = await openSteady();
  const [stored, renewed] = [await first.write(lease("a")), await first.write(lease("a", "1"))];
  const { store, write } = await open();
  for (const stale of [stored, renewed]) expect(await store.swap(stale, lease("a", "2"), signal)).toBe("conflict");
  await expect(store.watch(stored.metadata.resourceVersion, signal).next()).rejects.toMatchObject(GONE);
  await expect(write(lease("b"))).rejects.toMatchObject(REFUSED);
  const { resourceVersion } = (await write(lease("a", "2"))).metadata;
  expect(Number(resourceVersion)).toBeGreaterThan(Number(renewed.metadata.resourceVersion));
  vi.advanceTimersByTime(15_000);
  expect((await write(lease("b"))).spec.holderIdentity).toBe("b");
});

test("a damaged store gives 503, not 404, and holds a create for its own duration", async () => {
  await (await openSteady()).write(lease("a"));
  writeFileSync(join(dir, "store"), readFileSync(join(dir, "store"), "utf8").replace('"a"', '"c"'));
  const { store, write } = await open();
  await expect(store.get(NAME)).rejects.toMatchObject(REFUSED);
  vi.advanceTimersByTime(15_000);
  expect(await store.get(NAME)).toBeUndefined();
  await expect(write(lease("b", "0", 40))).rejects.toMatchObject(REFUSED);
  vi.advanceTimersByTime(25_000);
  await write(lease("b", "0", 40));
});

test("on a disk that cannot be written the holder stays, and goes on renewing", async () => {
  const { store, write } = await openSteady();
  await write(lease("a"));
  mkdirSync(join(dir, "store.new/in-the-way"), { recursive: true });
  await expect(write(lease("b"))).rejects.toMatchObject(REFUSED);
  expect((await write(lease("a", "1"))).spec.holderIdentity).toBe("a");
  expect(store.fault).toBeDefined();
});

test("a watch of the node's store gives each change in order, and 410 once it is too far behind", async () => {
  const { store, write } = await openSteady();
  const watch = store.watch((await store.list("")).resourceVersion, signal);
  await write(lease("a"));
  await store.swap(await write(lease("a", "1")), undefined, signal);
  for (const type of ["ADDED", "MODIFIED", "DELETED"]) expect((await watch.next()).value.type).toBe(type);
  for (let count = 0; count < 300; count++) await write(lease("a", String(count)));
  await expect(watch.next()).rejects.toMatchObject(GONE);
});

test("a holder counts as continuous only in this boot, within its duration, and until it releases", async () => {
  const { durations } = await open();
  const ago = (ms: number) => ({ ...now(), ms: now().ms - ms });
  const heldAt = ago(2_000);
  expect(durations.isStillHeld(lease("a"), heldAt)).toBe(true);
  expect(durations.isStillHeld(lease("a"), ago(13_000))).toBe(false);
  expect(durations.isStillHeld(lease("a"), { ...heldAt, boot: "earlier" })).toBe(false);
  await durations.noteReleased("shop/till");
  expect((await open()).durations.isStillHeld(lease("a"), heldAt)).toBe(false);
});

test("the longest duration outlasts a restart, and gives way once a shorter one has lasted", async () => {
  await (await open()).durations.see(lease("a", "0", 60));
  const { durations } = await open();
  await durations.see(lease("a", "0", 5));
  expect([durations.longestMs("shop/*"), durations.longestMs("other/*")]).toEqual([60_000, 15_000]);
  vi.advanceTimersByTime(120_000);
  await durations.see(lease("a", "0", 5));
  expect(durations.longestMs("shop/till")).toBe(5_000);
});

test("a connection's age starts again with a new life of the store, and after a time with no quorum", () => {
  const voter = new Voter(undefined);
  const readAfter = (ms: number, life: string) => {
    vi.advanceTimersByTime(ms);
    return voter.confirm(life, performance.now());
  };
  expect([readAfter(0, "a"), readAfter(2_000, "a"), readAfter(2_000, "a")]).toEqual([0, 2_000, 4_000]);
  expect([readAfter(1_000, "b"), readAfter(1_000, "b"), readAfter(6_000, "b")]).toEqual([0, 1_000, 0]);
});
