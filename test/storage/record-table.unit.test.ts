import { setImmediate } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { GroupCommit } from "../../src/storage/group-commit.js";
import { Stocked } from "./filled-storage.js";

const BOUNDS = { entries: 200, bytes: 1 << 24 };
const KEYS = Array.from({ length: 100 }, (_, index) => `pod-${index}`);

async function open(context, folder?: string) {
  const stocked = await Stocked.open(folder);
  context.onTestFinished(() => stocked.close());
  const write = vi.spyOn(stocked.storage.stores.essential, "write");
  return { stocked, write, table: stocked.storage.table("tokens", "essential", BOUNDS) };
}

test("records that are put at once share a write, and each key's last state is on the disk", async (context) => {
  const { stocked, write, table } = await open(context);
  const puts = KEYS.map((key) => table.put(key, Buffer.from(key)));
  await Promise.all([table.put("pod-0", Buffer.from("newer")), table.delete("pod-1")]);
  expect(await Promise.all(puts)).toEqual(KEYS.map(() => true));
  expect(write).toHaveBeenCalledTimes(1);

  const { table: reread } = await open(context, stocked.copy());
  const values = await Promise.all(KEYS.map(async (key) => (await reread.get(key))?.value.toString()));
  expect(values).toEqual(["newer", undefined, ...KEYS.slice(2)]);
});

test("a shared write is bounded, and when it fails each of its records is told so and written later", async (context) => {
  const { write, table } = await open(context);
  write.mockRejectedValueOnce(new Error("no space"));
  const saved = await Promise.all(KEYS.slice(0, 4).map((key) => table.put(key, Buffer.alloc(200_000))));
  expect(saved).toEqual([false, false, true, true]);
  expect(table.isSaved).toBe(false);
  await table.repair();
  expect(table.isSaved).toBe(true);
});

test("a record that may wait shares the sync of the next write, and with none is synced by itself", async () => {
  const sync = vi.fn(async () => {});
  const groupCommit = new GroupCommit(sync);
  const patient = groupCommit.withNext();
  await setImmediate();
  expect(sync).not.toHaveBeenCalled();
  await Promise.all([patient, groupCommit.now()]);
  expect(sync).toHaveBeenCalledTimes(1);
  await groupCommit.withNext();
  expect(sync).toHaveBeenCalledTimes(2);
});
