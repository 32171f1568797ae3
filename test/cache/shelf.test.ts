import { setImmediate } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { Syncs } from "../../src/storage/group-commit.js";
import { Stocked } from "../faults/stocked.js";

const BOUNDS = { entries: 200, bytes: 1 << 24 };
const KEYS = Array.from({ length: 100 }, (_, index) => `pod-${index}`);

async function open(context, folder?: string) {
  const stocked = await Stocked.open(folder);
  context.onTestFinished(() => stocked.close());
  const write = vi.spyOn(stocked.storage.stores.essential, "write");
  return { stocked, write, shelf: stocked.storage.shelf("tokens", "essential", BOUNDS) };
}

test("records that are put at once share a write, and each key's last state is on the disk", async (context) => {
  const { stocked, write, shelf } = await open(context);
  const puts = KEYS.map((key) => shelf.put(key, Buffer.from(key)));
  await Promise.all([shelf.put("pod-0", Buffer.from("newer")), shelf.delete("pod-1")]);
  expect(await Promise.all(puts)).toEqual(KEYS.map(() => true));
  expect(write).toHaveBeenCalledTimes(1);

  const { shelf: reread } = await open(context, stocked.copy());
  const values = await Promise.all(KEYS.map(async (key) => (await reread.get(key))?.value.toString()));
  expect(values).toEqual(["newer", undefined, ...KEYS.slice(2)]);
});

test("a shared write is bounded, and when it fails each of its records is told so and written later", async (context) => {
  const { write, shelf } = await open(context);
  write.mockRejectedValueOnce(new Error("no space"));
  const saved = await Promise.all(KEYS.slice(0, 4).map((key) => shelf.put(key, Buffer.alloc(200_000))));
  expect(saved).toEqual([false, false, true, true]);
  expect(shelf.isSaved).toBe(false);
  await shelf.repair();
  expect(shelf.isSaved).toBe(true);
});

test("a patient record shares the sync of the next write, and with none is synced by itself", async () => {
  const sync = vi.fn(async () => {});
  const syncs = new Syncs(sync);
  const patient = syncs.withNext();
  await setImmediate();
  expect(sync).not.toHaveBeenCalled();
  await Promise.all([patient, syncs.now()]);
  expect(sync).toHaveBeenCalledTimes(1);
  await syncs.withNext();
  expect(sync).toHaveBeenCalledTimes(2);
});
